"""Which rows are counted, dropped or refused depends neither on the container nor on earlier calls."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fourfold as ff

CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "objects": lambda values: np.array(values, object),
    "pandas": pd.Series,
    "polars": pl.Series,
}
REFUSED = "refused"


def outcomes(acc, events, way):
    """For each event, the rows that it added, or `REFUSED`."""
    found = []
    for truth, pred in events:
        before = acc.copy()
        keys = {"by": "a"} if isinstance(acc, ff.Sliced) else {}
        try:
            if way == "update_one":
                acc.update_one(truth, pred, **keys)
            else:
                acc.update(CONTAINERS[way]([truth]), CONTAINERS[way]([pred]), **keys)
        except ff.InputError:
            assert acc == before
            found.append(REFUSED)
        else:
            found.append(acc.count - before.count)
    return found


def answers(template, events, sliced):
    """The outcomes that all the ways of counting must share."""
    ways = {way: ff.Sliced(template) if sliced else template.empty() for way in (*CONTAINERS, "update_one")}
    found = {way: outcomes(acc, events, way) for way, acc in ways.items()}
    assert found == dict.fromkeys(ways, found["array"])
    assert all(acc == ways["array"] for acc in ways.values())
    return found["array"]


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(
    ("template", "events"),
    [
        (ff.Confusion(ignore="1"), [(0, 1), (1, 1)]),
        (ff.Confusion(ignore="1"), [(1, 1), (0, 1)]),
        (ff.Confusion(ignore=1), [("0", "1"), ("1", "1")]),
        (ff.Confusion(ignore="1", threshold=0.5), [(0, 0.9), (1, 0.9)]),
        (ff.Scores(ignore="1"), [(0, 0.9), (1, 0.9)]),
    ],
)
def test_an_ignore_of_the_other_kind_drops_no_row(template, events, sliced):
    found = answers(template, events * 3, sliced)
    assert set(found) <= {1, REFUSED}
    assert found == found[:2] * 3


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(
    ("template", "events", "expected"),
    [
        (ff.Confusion(ignore=1), [(0, 1), (1, 1), (True, 0), (1.0, 0)], [1, 0, 0, 0]),
        (ff.Confusion(ignore="1"), [("0", "1"), ("1", "1")], [1, 0]),
        (ff.Confusion(2, ignore=-1), [(0, 1), (-1, 7), (0, 7), (7, 0)], [1, 0, REFUSED, REFUSED]),
        (ff.Confusion(), [(0, 1), ("0", "1"), (0.5, 1), (1.0, True)], [1, REFUSED, REFUSED, 1]),
        (ff.Confusion(missing="skip"), [(0, 1), (np.nan, 1), (0, None)], [1, 0, 0]),
        (ff.Confusion(threshold=0.5, ignore=9), [(0, 0.9), (9, np.nan), (0, np.nan)], [1, 0, REFUSED]),
        (ff.Scores(ignore=9), [(0, 0.9), (9, 2.5), (0, 2.5)], [1, 0, REFUSED]),
    ],
)
def test_rows_are_dropped_and_refused_alike(template, events, expected, sliced):
    assert answers(template, events * 3, sliced) == expected * 3
