import pytest

import fourfold as ff


@pytest.mark.parametrize(
    "keys",
    [
        [-10, 5, 20, 100],
        ["-1", "0.5", "2", "10"],
        ["(-inf, 5]", "(5, 10]", "(10, 100]", "(100, inf]"],
        ["<5", "5-9", "10-64", "65+"],
        ["2024-12-31", "2025-01-02", "2025-01-10", "2025-02-01"],
    ],
)
def test_slices_on_a_scale_are_shown_along_it(keys):
    sliced = ff.Sliced(ff.Confusion(3))
    for wrong, key in zip([1, 3, 0, 2], keys, strict=True):
        sliced.update([1] * 40, [0] * 10 * wrong + [1] * (40 - 10 * wrong), by=[key] * 40)
    rows = str(ff.report(sliced)).partition("In their natural order.")[2].split("\n")[2:6]
    assert [row.partition(" 40 ")[0].strip(" '*") for row in rows] == list(map(str, keys))


def test_one_name_among_them_leaves_the_worst_first():
    sliced = ff.Sliced(ff.Confusion()).update([1, 1, 1], [1, 0, 1], by=["1", "2", "other"])
    assert "Worst first" in str(ff.report(sliced))
