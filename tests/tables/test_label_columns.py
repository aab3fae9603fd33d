import pandas as pd
import pytest

import fourfold as ff
from tests.tables.sample import evaluate, save

pytestmark = pytest.mark.usefixtures("block_size")

ONES = "1,1\n" * 100


def cells(result):
    labels, matrix = list(result.labels), result.matrix()
    return {
        (labels[row], labels[column]): matrix[row, column]
        for row, column in zip(*matrix.nonzero(), strict=True)
    }


def test_integers_in_any_plain_spelling_meet(write):
    result = evaluate(write("label,pred\nTRUE,1\n1.0,true\nFalse,0.0\n-7,0\n1.20e+01,0E+00\n"))
    assert cells(result) == {(1, 1): 2, (0, 0): 1, (-7, 0): 1, (12, 0): 1}


def test_strings_stay_as_written(write):
    result = evaluate(write("label,pred\n01,01\n1.10,1.10\nNA,NA\nEU,1.1\n"))
    assert cells(result) == {("01", "01"): 1, ("1.10", "1.10"): 1, ("NA", "NA"): 1, ("EU", "1.1"): 1}


@pytest.mark.parametrize("odd", ["01", "x", "1e3", "9223372036854775808"])
def test_one_late_string_makes_every_label_a_string(write, odd):
    result = evaluate(write(f"label,pred\n1.0,1\n{ONES}NA,1\n{ONES}1,{odd}\n"))
    assert cells(result) == {("1.0", "1"): 1, ("1", "1"): 200, ("NA", "1"): 1, ("1", odd): 1}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("order", [1, -1])
def test_the_decision_covers_every_file(write, tmp_path, workers, order):
    typed = save(pd.DataFrame({"label": [1], "pred": [2.0]}), tmp_path / "typed.parquet")
    files = [typed, write(f"label,pred\n{ONES}"), write("label,pred\nx,1\n", "b.csv")][::order]
    assert cells(evaluate(files, workers=workers)) == {("1", "2"): 1, ("1", "1"): 100, ("x", "1"): 1}


def test_a_csv_shard_merges_with_a_parquet_shard_of_the_same_data(tmp_path):
    data = pd.DataFrame(
        {
            "label": [True, False],
            "pred": [1.0, 1.0],
            "store": ["7", "8"],
            "day": pd.to_datetime(["2025-01-31"] * 2).date,
        }
    )
    template = ff.Sliced(ff.Confusion())
    text, typed = (
        evaluate(save(data, tmp_path / name), template, by=["store", "day"])
        for name in ("a.csv", "a.parquet")
    )
    assert {key: cells(part) for key, part in (text + typed).items()} == {
        (7, "2025-01-31"): {(1, 1): 2},
        (8, "2025-01-31"): {(0, 1): 2},
    }


def test_each_key_column_is_decided_by_itself(write):
    path = write("label,pred,zip,floor\n" + "1,1,10115,2\n" * 50 + "1,0,01067,\n")
    result = evaluate(path, ff.Sliced(ff.Confusion()), by=["zip", "floor"])
    assert {key: cells(part) for key, part in result.items()} == {
        ("10115", 2): {(1, 1): 50},
        ("01067", None): {(1, 0): 1},
    }


@pytest.mark.parametrize(
    ("rows", "template", "expected"),
    [
        ("1,0", ff.Confusion(["0", "1"]), {("1", "0"): 1}),
        ("1,1\nNA,1", ff.Confusion(["1", "NA"]), {("1", "1"): 1, ("NA", "1"): 1}),
        ("a,A", ff.Confusion(["a", "A"]), {("a", "A"): 1}),
        ("a,a", ff.Confusion(["a", "b"], positive="b"), {("a", "a"): 1}),
        ("1,1\nNA,1", ff.Confusion(ignore="NA"), {("1", "1"): 1}),
        ("0,1", ff.Confusion(), {(0, 1): 1}),
        ("0,0", ff.Confusion(positive=1), {(0, 0): 1}),
        ("None,None", ff.Confusion(), {("None", "None"): 1}),
    ],
)
def test_what_is_declared_or_plain_is_not_ambiguous(write, rows, template, expected):
    assert cells(evaluate(write(f"label,pred\n{rows}\n"), template)) == expected


def test_only_an_empty_cell_is_missing(write):
    result = evaluate(write('label,pred\nnull,a\n,a\na," "\na,a\n'), ff.Confusion(missing="skip"))
    assert (cells(result), result.skipped) == ({("null", "a"): 1, ("a", "a"): 1}, 2)


@pytest.mark.parametrize(
    ("rows", "template", "message"),
    [
        (
            "cat,cat\n" * 50 + "cat,Cat",
            ff.Confusion(),
            "line 52: label 'Cat' differs only in case.*'cat'.*line 2",
        ),
        ("yes,yes\nyes,yes.", ff.Confusion(), "line 3: label 'yes.' differs only in case or form"),
        ("+1,1\n-1,-1", ff.Confusion(), "line 2: label '1' differs only in case or form from '\\+1'"),
        (ONES + "NA,1\n" + ONES, ff.Confusion(missing="skip"), "line 102: 'NA' stands among integer"),
        ("-,-\n" + ONES, ff.Confusion(), "line 2: '-' stands among integer"),
        (ONES + "1,#DIV/0!", ff.Confusion(), "line 102: '#DIV/0!' stands among integer"),
        (ONES + "null,0.5", ff.Confusion(threshold=0.5), "line 102: 'null' stands among integer"),
        (ONES + "yes,0.5", ff.Confusion(threshold=0.5), "line 102, column 'label': 'yes'.*positive="),
        ("ok,ok\nfraud,ok", ff.Confusion(positive="Fraud"), "line 2 on, are 'fraud', 'ok'"),
        ("0,0\n1,1", ff.Confusion(positive=2), "line 2 on, are 0, 1"),
        ("yes,1\nno,0", ff.Confusion(), "line 2: .*no label in common"),
        (ONES + "1,0.7", ff.Confusion(), "line 102: .*0.7 is a fraction.*threshold="),
        ("a,a\na,a\u200b", ff.Confusion(), "line 3: .*differs only in case or form"),
        ("a,a\na,\x1b[31ma\x1b[0m", ff.Confusion(), "line 3: .*differs only in case or form"),
        ("TRUE,1\nx,x", ff.Confusion(), "line 2: label '1' would not count as 'TRUE', because 'x'.*line 3"),
        (ONES + "2,2.0\nx,x", ff.Confusion(), "line 102: label '2.0' would not count as '2'"),
        (
            "x,0\n1.0,1",
            ff.Confusion(threshold=0.5, positive="1"),
            "line 3: label '1.0' would not count as '1'",
        ),
        (ONES + "1,2", ff.Confusion(2), "line 102: column 'pred' has 2, which is not among"),
    ],
    ids=range(18),
)
def test_ambiguity_is_named_with_its_file_and_line(write, rows, template, message):
    with pytest.raises(ff.InputError, match=rf"a\.csv, {message}"):
        evaluate(write(f"label,pred\n{rows}\n"), template)


def test_ambiguity_is_seen_across_workers(write):
    files = [write("label,pred\ncat,cat\n"), write("label,pred\nCAT,CAT\n", "b.csv")]
    with pytest.raises(ff.InputError, match=r"\.csv, line 2.*differs only in case.*\.csv, line 2"):
        evaluate(files, workers=2)


def test_unused_categories_are_not_labels():
    column = pd.Categorical(["1", "0"], categories=["0", "x", "X", "1"])
    assert cells(evaluate(pd.DataFrame({"label": column, "pred": column}))) == {(0, 0): 1, (1, 1): 1}


def test_typed_fractions_are_spelled_as_in_text():
    table = pd.DataFrame({"label": [1.5, 2.5], "pred": [1.5, 1.5], "dose": [0.1, 0.1]}, dtype="float32")
    result = evaluate(table, ff.Sliced(ff.Confusion(["1.5", "2.5"])), by="dose")
    assert cells(result["0.1"]) == {("1.5", "1.5"): 1, ("2.5", "1.5"): 1}


def test_a_label_is_placed_where_it_first_stands_however_late(write):
    path = write("label,pred\n" + "cat,cat\n" * 3000 + "Cat,cat\n" * 2)
    with pytest.raises(ff.InputError, match=r"line 3002: label 'Cat' .* 'cat' \(.*line 2\)"):
        evaluate(path)
