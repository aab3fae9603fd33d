import csv
import io

import pytest

import fourfold as ff
from tests.tables.sample import evaluate

pytestmark = pytest.mark.usefixtures("block_size")
PLAIN = "fine\t1\t1\n" * 30


@pytest.mark.parametrize("text", ['"so he said', '"', '"a" and "b', '5" disk'])
@pytest.mark.parametrize("later", ["b", '"quoted"', 'said "no" twice'])
def test_a_stray_quote_in_the_free_text_of_a_tsv_file_is_text(write, text, later):
    rows = f"text\tlabel\tpred\n{text}\t1\t1\na\t0\t1\n{later}\t0\t0\nc\t1\t1\n"
    assert evaluate(write(rows, "a.tsv")).matrix().tolist() == [[1, 1], [0, 2]]
    assert evaluate(write(rows + PLAIN, "a.tsv")).matrix().tolist() == [[1, 1], [0, 32]]


@pytest.mark.parametrize("separator", "\t,;")
def test_rows_that_a_stray_quote_would_swallow_are_a_doubt(write, separator):
    rows = f'text\tlabel\tpred\n{PLAIN}"so\t1\t1\na\t0\t1\nit is 5"\t0\t0\nc\t1\t1\n'
    with pytest.raises(ff.InputError, match="line 32: .*ends on line 34.* 3 whole rows with a stray quote"):
        evaluate(write(rows.replace("\t", separator)))


def test_prose_over_several_lines_is_no_doubt(write):
    assert evaluate(write('text,label,pred\n"well, yes, no\nthen",1,1\nb,0,0\n')).count == 2


def test_a_stray_quote_in_a_label_is_still_refused(write):
    with pytest.raises(ff.InputError, match="line 32: unclosed quote"):
        evaluate(write(f'text\tlabel\tpred\n{PLAIN}a\t1\t"1\n'))


TEXTS = ['say "hi", ok', '"', '5"', 'a "b"\nc, "d"', 'C:\\"x', "a,b\\", '","', '{"a": "b"}', 'x\\"\ny']


def test_quotes_escaped_as_spark_does(write):
    cells = ['"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in TEXTS]
    rows = "".join(f"{cell},1,0\nplain,0,0\n" for cell in cells)
    result = evaluate(write("text,label,pred\n" + "plain,0,0\n" * 50 + rows * 3))
    assert result.matrix().tolist() == [[50 + 3 * len(TEXTS), 0], [3 * len(TEXTS), 0]]
    assert list(evaluate(write('label,pred\n"5\\" disk","5\\" disk"\n')).labels) == ['5" disk']


def test_a_backslash_in_a_standard_file_is_text(write):
    labels, text = [*TEXTS, "C:\\dir,\\"], io.StringIO()
    csv.writer(text).writerows([("label", "pred"), *zip(labels * 3, labels * 3, strict=True)])
    assert evaluate(write(text.getvalue()), ff.Confusion(labels)).matrix().trace() == 3 * len(labels)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("% A comment\n\n@RELATION x\n@attribute label {a,b}\n@data\na,b\n", "ARFF"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "xls workbook"),
        (b"Obj\x01\x04", "Avro"),
        (b"SQLite format 3\0", "database"),
    ],
)
def test_another_format_is_refused_by_its_name(write, content, message):
    with pytest.raises(ff.InputError, match=message):
        evaluate(write(content))
