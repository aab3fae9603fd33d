"""Where an accumulator's complaint is placed in the file, whatever the cell says."""

import pytest

import fourfold as ff
from tests.cli.command import run
from tests.tables.sample import evaluate

TRICKY = ["stop at row 99", "x at row 0, column 1", "None, a missing value", "y_pred has 3 at row 1"]


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("label", TRICKY)
@pytest.mark.parametrize("column", ["label", "pred"])
def test_an_undeclared_label_is_placed_by_its_row_and_not_by_its_text(write, label, column):
    row = f'"{label}",a' if column == "label" else f'a,"{label}"'
    with pytest.raises(ff.InputError) as caught:
        evaluate(write(f"label,pred\na,a\nb,b\n{row}\n"), ff.Confusion(["a", "b"]))
    assert f"a.csv, line 4: column '{column}' has '{label}', which is not among" in str(caught.value)
    assert caught.value.value == label


@pytest.mark.parametrize(
    ("template", "columns", "message"),
    [
        (ff.Scores(2), {"y_true": "y", "y_pred": ["a", "c"]}, "column 'c' has a missing value. Check"),
        (ff.MultiLabel(2), {"y_true": ["y", "b"], "y_pred": ["y", "a"]}, "column 'b' has 7"),
        (ff.Confusion(), {"y_true": "y", "y_pred": "y", "sample_weight": "w"}, "column 'w' has -1"),
    ],
)
def test_the_column_at_fault_is_named(write, template, columns, message):
    with pytest.raises(ff.InputError, match=f"line 3: {message}"):
        ff.evaluate(write("y,a,b,c,w\n1,1,0,0,1\n1,1,7,,-1\n"), template, **columns)


def test_the_command_leaves_a_label_that_looks_like_a_keyword_alone(write):
    path = write("y,p\na,a\nset labels=3,a\n")
    result = run("eval", path, "--true", "y", "--pred", "p", "--labels", "a,b")
    assert "line 3: column 'y' has 'set labels=3'" in result.stderr
    assert "Add it to --labels" in result.stderr
