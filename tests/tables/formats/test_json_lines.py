import pytest

import fourfold as ff
from tests.tables.sample import evaluate

pytestmark = pytest.mark.usefixtures("block_size")

ROWS = '{"label": 1, "pred": 1}\n' * 30


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_types_may_change_from_line_to_line(write, encoding):
    text = ROWS + '\n  \n{"pred": "0", "label": true, "more": {"a": []}}\r\n{"label": 0.0, "pred": "FALSE"}'
    assert evaluate(write(text.encode(encoding), "a.jsonl")).matrix().tolist() == [[1, 0], [1, 30]]


def test_a_late_string_makes_every_label_a_string(write):
    result = evaluate(write(ROWS + '{"label": "01", "pred": 1}\n', "a.jsonl"))
    assert (list(result.labels), result.matrix().tolist()) == (["01", "1"], [[0, 1], [0, 30]])


@pytest.mark.parametrize(
    ("written", "name"), [("Country", "country"), ("État", "état"), (r"\u00c9tat", "État"), (r"a\/b", "a/b")]
)
def test_a_key_may_be_absent_until_late(write, written, name):
    path = write(ROWS + f'{{"label": 0, "pred": 1, "{written}": "DE"}}\n' + ROWS, "a.log")
    result = evaluate(path, ff.Sliced(ff.Confusion()), by=name)
    assert {key: part.count for key, part in result.items()} == {None: 60, "DE": 1}


def test_a_key_may_change_its_case(write):
    other = '{"Label": 0, "PRED": 1}\n'
    for text in ROWS + other + ROWS, '{"label": 1, "pred": null}\n' + other + ROWS + ROWS:
        result = evaluate(write(text, "a.jsonl"), ff.Confusion(missing="skip"))
        assert result.matrix().tolist() == [[0, 1], [0, 60]]


def test_a_key_with_an_accent_may_change_its_case(write):
    path = write('{"label": 1, "país": 1}\n' * 30 + '{"label": 1, "País": 0}\n', "a.jsonl")
    assert evaluate(path, y_pred="país").count == 31


def test_keys_that_stand_side_by_side_are_not_one(write):
    path = write('{"label": 1, "pred": 1, "Pred": 0}\n{"label": 1, "Pred": 0}\n', "a.jsonl")
    assert evaluate(path, ff.Confusion(missing="skip")).skipped == 1


def test_label_sets_may_all_be_empty_for_a_while(write):
    path = write('{"label": ["a"], "pred": []}\n' * 30 + '{"label": [], "pred": []}\n' * 30, "a.jsonl")
    assert evaluate(path, ff.MultiLabel(["a", "b"])).hamming_loss() == 1 / 4


def test_a_list_holds_a_score_for_each_class(write):
    text = (
        '{"label": 2, "pred": [0, 0, 1]}\n' * 20
        + '\n{"label": 0, "pred": null}\n{"label": 0, "pred": [0.1, 0.7, 0.2]}'
    )
    result = evaluate(write(text, "a.jsonl"), ff.Confusion(missing="skip"))
    assert (result.matrix().tolist(), result.skipped) == ([[0, 1, 0], [0, 0, 0], [0, 0, 20]], 1)


def test_an_empty_file_is_a_shard_of_no_rows(write):
    assert evaluate([write("", "a.jsonl"), write(ROWS, "b.jsonl")]).count == 30


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ROWS + '{"label": 1, "pr', "line 31: .*one object on each line"),
        (ROWS + '{"label": 1, "pred": 1, "pred": 0}', "line 31: .*duplicate key 'pred'"),
        (ROWS + '\n{"label": 1}', "line 32: column 'pred' has a missing value"),
        (ROWS + '{"label": {"id": 1}, "pred": 1}\n' + ROWS, "line 31: 'label' is nested"),
        (ROWS + '{"a":' * 100_000, "line 31: "),
        (ROWS + '[{"label": 1, "pred": 1}]', "line 31: .*not an array"),
        ('{"label": 1, "guess": 1}', "no column 'pred'; the columns are 'label', 'guess'"),
        ('{"label": 1, "pred": [1, 0]}\n{"label": 1, "pred": [1]}\n', "line 2, column 'pred': a list of 1"),
        (
            '{"label": {"0": 1, "1": 0}, "pred": {"0": 1, "1": 1}}',
            "'label' holds objects.* a record for each",
        ),
    ],
    ids=range(9),
)
def test_a_fault_is_named_with_its_file_and_line(write, content, message):
    with pytest.raises(ff.InputError, match=rf"a\.jsonl.*{message}"):
        evaluate(write(content, "a.jsonl"))
