"""The total of a `Windowed(Sliced(...))` may hold more keys than `max_slices`, which bounds one bucket."""

import pytest

import fourfold as ff


def window(keys):
    """One true positive for each key, each in a bucket of its own."""
    live = ff.Windowed(ff.Sliced(ff.Confusion(), max_slices=2), every=1, keep=5)
    return live.update([1] * len(keys), [1] * len(keys), by=list(keys), time=list(range(len(keys))))


@pytest.mark.parametrize(
    "read",
    [
        lambda live: live.total(),
        lambda live: live.last(5),
        lambda live: ff.from_bytes(live.total().to_bytes()),
    ],
    ids=["total", "last", "saved"],
)
def test_totals_merge_when_one_has_met_more_keys(read):
    three, one = read(window("abc")), read(window("a"))
    for merged in (three + one, one + three, ff.merge([one, three])):
        assert {key: part.tp for key, part in merged.items()} == {"a": 2, "b": 1, "c": 1}
        assert merged == three + one
        assert ff.from_bytes(merged.to_bytes()) == merged
