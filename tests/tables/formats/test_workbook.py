import warnings
from datetime import date

import pytest
from openpyxl import Workbook, load_workbook
from sklearn.metrics import roc_auc_score

import fourfold as ff
from tests.cli.command import answer, refusal
from tests.tables.sample import evaluate, frame, matrix

DATA = frame(100)
ROWS = [list(DATA.columns), *DATA.to_numpy().tolist()]
LABELS = "--true", "label", "--pred", "pred"


@pytest.fixture
def book(tmp_path):
    def book(**sheets):
        workbook = Workbook()
        for title, rows in sheets.items():
            sheet = workbook.create_sheet(title)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return book


def test_the_one_sheet_with_the_columns_is_read(book):
    path = book(Notes=[["A run"]], Rows=[["Results"], [], *([None, *row] for row in ROWS), [], [None, " "]])
    assert evaluate(path, sample_weight="weight").matrix().tolist() == matrix(DATA, weighted=True)
    result = evaluate(path, ff.Scores(), y_true="binary", y_pred="score")
    assert result.roc_auc() == pytest.approx(roc_auc_score(DATA.binary, DATA.score))


def test_several_sheets_need_a_choice(book):
    path = book(May=ROWS, June=ROWS[:11])
    assert "'May', 'June' all have the columns; choose one with --sheet" in refusal("eval", path, *LABELS)
    assert answer("eval", path, *LABELS, "--sheet", "june")["count"] == 10
    assert "no sheet 'July'; the sheets are" in refusal("eval", path, *LABELS, "--sheet", "July")


def test_typed_cells_meet_text(book):
    path = book(Rows=[["label", "pred", "day"], [True, 1, date(2025, 1, 31)], ["0", 0.0, "2025-01-31"]])
    result = evaluate(path, ff.Sliced(ff.Confusion()), by="day")
    assert result["2025-01-31"].matrix().tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("last", "message"),
    [(["Total", 2, 2], "totals"), ([3, 1, "#DIV/0!"], "among integer labels"), ([3, 1], "missing value")],
)
def test_a_fault_is_named_with_its_sheet_and_row(book, last, message):
    with pytest.raises(ff.InputError, match=f"sheet 'Rows', row 5: .*{message}"):
        evaluate(book(Rows=[["id", "label", "pred"], [1, 1, 1], [], [2, 1, 1], last]))


def test_a_workbook_that_is_too_large_or_cut_short(book, monkeypatch):
    path = book(Rows=ROWS)
    monkeypatch.setattr("fourfold.tables.formats.workbook.SIZE_LIMIT", 1000)
    with pytest.raises(ff.InputError, match="larger than the limit"):
        evaluate(path)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ff.InputError, match="cut short"):
        evaluate(path)


def test_the_warnings_of_openpyxl_are_silenced_only_while_reading(book):
    path = book(Rows=[["label", "pred", "day"], [1, 1, 1e12]])
    workbook = load_workbook(path)
    workbook["Rows"]["C2"].number_format = "yyyy-mm-dd"
    workbook.save(path)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        assert (evaluate(path).count, caught) == (1, [])
        load_workbook(path)
    assert "marked as a date" in str(caught[0].message)
