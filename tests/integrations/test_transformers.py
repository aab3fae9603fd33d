"""`ComputeMetrics` under the real `Trainer`. Run as a program, this file is one of two ranks."""

import json
import os
import sys
from pathlib import Path

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import numpy as np
import pytest
import seqeval.metrics
import sklearn.metrics as sk
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from transformers import EvalPrediction

import fourfold as ff
from fourfold.integrations.transformers import ComputeMetrics
from tests.integrations.launch import run_example, torchrun

MODES = {"whole": {}, "batches": {"batch_eval_metrics": True}, "lists": {"eval_do_concat_batches": False}}


def task(kind, **config):
    """A tiny model, and 37 rows of uneven length."""
    torch.manual_seed(0)
    size = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=20, num_labels=3, initializer_range=0.7, **size, **config)
    model = getattr(transformers, f"BertFor{kind}Classification")(config).double().eval()
    tokens = [torch.randint(1, 20, (n,)) for n in torch.randint(2, 9, (37,))]
    return model, [
        {"input_ids": t, "labels": torch.randint(0, 3, t.shape if kind == "Token" else ())} for t in tokens
    ]


def collate(rows):
    tokens, labels = pad_sequence([row["input_ids"] for row in rows], True), [row["labels"] for row in rows]
    labels = pad_sequence(labels, True, -100) if labels[0].ndim else torch.stack(labels)
    return {"input_ids": tokens, "attention_mask": tokens > 0, "labels": labels}


def evaluate_twice(model, rows, folder, **options):
    metrics = ComputeMetrics(ff.Scores(kind="logit"), "accuracy", "f1_macro", "log_loss")
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, report_to="none", disable_tqdm=True, **options
    )
    trainer = transformers.Trainer(model, arguments, data_collator=collate, compute_metrics=metrics)
    trainer.evaluate(rows[:11])
    return trainer.evaluate(rows) | {"count": metrics.accumulator.count}


def check(found, model, rows):
    with torch.no_grad():
        logits = torch.cat([model(row["input_ids"][None]).logits.reshape(-1, 3) for row in rows])
    truth = torch.cat([row["labels"].reshape(-1) for row in rows])
    assert found["count"] == len(truth)
    assert found["eval_accuracy"] == pytest.approx(sk.accuracy_score(truth, logits.argmax(1)))
    assert found["eval_f1_macro"] == pytest.approx(sk.f1_score(truth, logits.argmax(1), average="macro"))
    assert found["eval_log_loss"] == pytest.approx(sk.log_loss(truth, logits.softmax(1)))


@pytest.mark.parametrize("in_tuple", [False, True])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["Sequence", "Token"])
def test_it_equals_scikit_learn(kind, mode, in_tuple, tmp_path):
    model, rows = task(kind, output_hidden_states=in_tuple)
    check(evaluate_twice(model, rows, tmp_path, **MODES[mode]), model, rows)


def test_two_ranks_count_each_token_once(tmp_path):
    torchrun(2, __file__, str(tmp_path))
    for rank in (0, 1):
        runs = json.loads((tmp_path / f"{rank}.json").read_text())
        assert runs.keys() == MODES.keys()
        for found in runs.values():
            check(found, *task("Token"))


@pytest.mark.parametrize(
    ("template", "options", "outputs", "labels"),
    [
        (ff.Confusion(), {}, [[1, 0, -100]], [[1, 1, -100]]),  # After preprocess_logits_for_metrics.
        (ff.Confusion(), {"class_axis": 1}, [[[0, 1, 0], [1, 0, 0]]], [[1, 1, -100]]),
        (ff.Confusion(threshold=0), {}, [[2.0], [-1.0]], [1, 1]),
        (ff.MultiLabel(["a", "b"], threshold=0), {}, [[2.0, 1.0], [-1.0, 1.0]], [[1.0, -100], [1.0, 1.0]]),
    ],
)
def test_other_shapes_of_output(template, options, outputs, labels):
    metrics = ComputeMetrics(template, "accuracy", **options)
    assert metrics(EvalPrediction(np.array(outputs), np.array(labels))) == {"accuracy": 0.5}


def test_a_byte_is_never_padding():
    labels = torch.tensor([156, 1], dtype=torch.uint8)  # -100 wraps around to 156.
    metrics = ComputeMetrics(ff.Confusion(), "accuracy")
    assert metrics(EvalPrediction(torch.tensor([156, 0]), labels)) == {"accuracy": 0.5}


@pytest.mark.parametrize(
    ("template", "message"),
    [(ff.Sliced(ff.Confusion()), "Trainer does not give"), (ff.Confusion(["no", "yes"]), "Use the ids")],
)
def test_a_template_that_the_trainer_cannot_feed_is_refused_before_training(template, message):
    with pytest.raises(ff.InputError, match=message):
        ComputeMetrics(template, "accuracy")


def test_a_broken_evaluation_does_not_leak_into_the_next():
    metrics = ComputeMetrics(ff.Confusion(), "accuracy")
    right, wrong = EvalPrediction(np.ones(1), np.ones(1)), EvalPrediction(np.zeros(1), np.ones(1))
    assert metrics(wrong, compute_result=False) == {}
    with pytest.raises(ff.InputError, match="label_names"):
        metrics(EvalPrediction(np.ones(1), (np.ones(1), np.ones(1))), compute_result=False)
    with pytest.raises(ff.InputError, match="predictions is a dict"):
        metrics(EvalPrediction({"logits": np.ones(1)}, np.ones(1)))
    assert metrics(right) == {"accuracy": 1}
    metrics(wrong, compute_result=False)
    metrics.reset()
    assert metrics(right) == {"accuracy": 1}


def test_the_example_equals_scikit_learn(capsys):
    ran = run_example("training_transformers.py")
    batch = torch.utils.data.default_collate(ran["val"])
    kept = batch["attention_mask"]
    pred = ran["model"].cpu().eval()(**batch).logits.argmax(-1)
    assert str(sk.confusion_matrix(batch["labels"][kept], pred[kept])) in capsys.readouterr().out


@pytest.mark.parametrize("mode", MODES)
def test_entities_from_padded_logits(mode, tmp_path):
    tags = ["O", "B-X", "I-X"]
    model, rows = task("Token")
    metrics = ComputeMetrics(ff.Spans(dict(enumerate(tags))), "f1", "recall[*]")
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, report_to="none", disable_tqdm=True, **MODES[mode]
    )
    found = transformers.Trainer(model, arguments, data_collator=collate, compute_metrics=metrics).evaluate(
        rows
    )
    truth = [[tags[i] for i in row["labels"]] for row in rows]
    pred = [[tags[i] for i in model(row["input_ids"][None]).logits[0].argmax(1)] for row in rows]
    assert 0 < found["eval_f1"] == pytest.approx(seqeval.metrics.f1_score(truth, pred))
    assert found["eval_recall[X]"] == pytest.approx(seqeval.metrics.recall_score(truth, pred))
    assert metrics.accumulator.count == len(rows)
    with pytest.raises(ff.InputError, match="id2label"):
        ComputeMetrics(ff.Spans())


if __name__ == "__main__":
    runs = {
        name: evaluate_twice(*task("Token"), sys.argv[1], ddp_backend="gloo", **mode)
        for name, mode in MODES.items()
    }
    Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(runs))
