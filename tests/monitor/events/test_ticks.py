import pytest

import fourfold as ff
from fourfold.monitor.events.parsing import Bad
from fourfold.monitor.events.ticks import Ticks
from tests.monitor.streams import T0, event, logged, watch


@pytest.mark.parametrize(("unit", "per"), [("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_the_last_moment_of_a_second(unit, per):
    ticks, number, expected = Ticks(unit), T0 * per - 1, T0 * 10**6 - max(10**6 // per, 1)
    assert [ticks.read(number), ticks.read(str(number)), *ticks.plain([number])] == [expected] * 3
    assert ticks.read("1970-01-01T00:00:01Z") == 10**6
    for wrong in T0, T0 * per * 1000, float("nan"), True:
        assert ticks.plain([number, wrong]) is None
        with pytest.raises(Bad):
            ticks.read(wrong)


def test_milliseconds_need_their_unit(caplog):
    events = [event() | {"t": T0 * 1000 + 0.5}]
    with watch(time_unit="ms") as told, watch() as untold:
        told.update(events)
        untold.update(events)
    assert (told.windows().count, untold.windows().count) == (1, 0)
    assert "give the time unit" in logged(caplog, "bad_event")[0]["message"]
    with pytest.raises(ff.InputError, match="s, ms, us or ns"):
        watch(time_unit="m")
