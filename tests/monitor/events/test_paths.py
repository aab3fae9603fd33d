import json

import pytest

from tests.monitor.streams import T0, watch


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_dotted_paths(form):
    events = [
        {"out": {"top": [{"class": 1}]}, "a": {"b": {"c": "nested"}}},
        {"out.top.0.class": 0, "out": {"top": [{"class": 1}]}, "a.b.c": "own", "a": {"b": {"c": "no"}}},
        {"out": {"top": [{"class": 1}]}, "a": {"b.c": "half", "b": {"c": "no"}}},
        {"out.top": [{"class": 1}], "a": "text"},
        {"out": {"top": []}},
        {"out": [1]},
    ]
    with watch(y_pred="out.top.0.class", by="a.b.c", time="at.time") as monitor:
        monitor.update([form(one | {"y": 1, "at": {"time": T0}}) for one in events])
    total = monitor.windows().total()
    assert {key: total[key].accuracy() for key in total} == {"nested": 1, "own": 0, "half": 1, None: 1}
    assert monitor.status()["bad"]["missing_field"] == 2
