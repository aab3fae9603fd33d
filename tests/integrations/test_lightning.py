"""The Lightning adapter. Run as a program, this file is one of two DDP ranks."""

import copy
import io
import json
import sys
from pathlib import Path

import lightning
import pytest
import sklearn.metrics as sk
import torch
import torchmetrics
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader

import fourfold as ff
from fourfold.integrations.lightning import Metric
from fourfold.integrations.torch import EvalSampler
from tests.integrations.launch import run_example, torchrun

generator = torch.Generator().manual_seed(0)
ROWS = 129  # In batches of 32, one of two ranks gets a batch more.
TRUTH = torch.randint(0, 3, (ROWS,), generator=generator)
# The logits of each epoch are fixed beforehand, and those of the second are the best.
LOGITS = [torch.randn(ROWS, 3, generator=generator) + skill * torch.eye(3)[TRUTH] for skill in (0.5, 3, 1)]


def f1(epoch, rows=slice(None)):
    return sk.f1_score(TRUTH[rows], LOGITS[epoch][rows].argmax(1), average="macro")


def auc(epoch):
    return sk.roc_auc_score(TRUTH, LOGITS[epoch].double().softmax(1), multi_class="ovr")


class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.train_f1, self.val_f1 = Metric(ff.Confusion(), "f1_macro"), Metric(ff.Confusion(), "f1_macro")
        self.val_auc = Metric(ff.Scores(kind="logit"), "roc_auc_macro")
        self.val_precision = Metric(ff.Confusion(threshold=100), "precision")
        self.steps, self.epochs = [], []

    def training_step(self, rows):
        logits = LOGITS[self.current_epoch][rows] + 0 * self.weight
        self.train_f1(logits, TRUTH[rows])
        self.log("train_f1", self.train_f1, on_step=True, on_epoch=True)
        return logits.sum()

    def validation_step(self, rows):
        logits, truth = LOGITS[self.current_epoch][rows], TRUTH[rows]
        self.val_f1.update(logits, truth)
        self.val_auc(logits, truth)
        self.val_precision(logits[:, 0], truth == 0)
        self.log_dict({name: getattr(self, name) for name in ("val_f1", "val_auc", "val_precision")})

    def on_train_batch_end(self, *_):
        self.steps.append(self.trainer.callback_metrics["train_f1_step"].item())

    def on_train_epoch_end(self):
        self.epochs.append({name: value.item() for name, value in self.trainer.callback_metrics.items()})

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", **quiet, **options)


def loader():
    return DataLoader(range(ROWS), 32, sampler=EvalSampler(range(ROWS)))


def fit(folder, **options):
    module, best = Module(), ModelCheckpoint(folder, monitor="val_f1", mode="max")
    callbacks = [best, EarlyStopping("val_precision", patience=5)]
    trainer(max_epochs=3, callbacks=callbacks, **options).fit(module, DataLoader(range(128), 32), loader())
    return {"steps": module.steps, "epochs": module.epochs, "best": best.best_model_path}


def check_epochs(run):
    assert len(run["epochs"]) == 3  # A NaN precision would have stopped it after one.
    for epoch, logged in enumerate(run["epochs"]):
        assert logged["train_f1_epoch"] == pytest.approx(f1(epoch, slice(128)), abs=1e-12)
        assert logged["val_f1"] == pytest.approx(f1(epoch), abs=1e-12)
        assert logged["val_auc"] == pytest.approx(auc(epoch), abs=1e-12)
        assert logged["val_precision"] == 0
    assert Path(run["best"]).name.startswith("epoch=1")


def test_steps_epochs_and_checkpoints(tmp_path):
    run = fit(tmp_path)
    check_epochs(run)
    assert run["steps"] == pytest.approx(
        [f1(e, slice(i, i + 32)) for e in range(3) for i in range(0, 128, 32)]
    )
    # A checkpoint is written before the metrics are reset, and must not carry their rows into a later run.
    restored = Module.load_from_checkpoint(run["best"])
    assert trainer().validate(restored, loader(), verbose=False)[0]["val_f1"] == pytest.approx(f1(0))


def test_two_processes_log_the_whole_datas_values(tmp_path):
    torchrun(2, __file__, str(tmp_path))
    for rank in (0, 1):
        run = json.loads((tmp_path / f"{rank}.json").read_text())
        check_epochs(run)
        assert len(run["steps"]) == 6


@pytest.mark.filterwarnings("error")
def test_counts_survive_state_dict_and_copying():
    old, new = Module(), Module()
    old.val_auc(LOGITS[0][:50], TRUTH[:50])
    old.val_auc.persistent(True)
    torch.save(old.half().state_dict(), file := io.BytesIO())
    new.val_auc.update(LOGITS[1], TRUTH)
    new.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert new.val_auc.compute() == old.val_auc.compute()
    for metric in (new.val_auc, copy.deepcopy(old).val_auc, old.val_auc.clone(), old.val_auc):
        metric.update(LOGITS[0][50:], TRUTH[50:])
        assert metric.compute().item() == pytest.approx(auc(0), abs=1e-12)
    with pytest.raises(ff.MergeError, match="Confusion with a Scores"):
        new.val_f1.load_state_dict(old.val_auc.state_dict())


def test_several_names_share_one_state_and_join_a_collection():
    ours = Metric(ff.Confusion(ignore=-100), "accuracy", "f1_macro")
    both = torchmetrics.MetricCollection(
        {"ours": ours, "theirs": torchmetrics.F1Score("multiclass", num_classes=3)}
    )
    both(LOGITS[0][:50], TRUTH[:50])
    both.update(LOGITS[0][50:100], TRUTH[50:100])
    both.update(LOGITS[0][100:], TRUTH[100:])
    values = both.compute()
    assert values["f1_macro"].item() == pytest.approx(f1(0))
    assert values["accuracy"].item() == pytest.approx(values["theirs"].item())


def test_options_reach_the_accumulator_and_a_refused_batch_changes_nothing():
    metric = Metric(ff.Confusion(3), "error_rate")
    assert metric.higher_is_better is False
    assert metric(torch.eye(3)[None], torch.tensor([[0, 1, 0]]), class_axis=1).item() == 1 / 3
    with pytest.raises(ff.InputError, match="not among"):
        metric(torch.tensor([0]), torch.tensor([5]))
    metric.merge_state(metric.clone())
    assert (metric.accumulator.count, metric.compute().item()) == (6, 1 / 3)


def test_a_wrapper_that_would_lose_the_counts_refuses_it():
    with pytest.raises(ValueError, match="full_state_update"):
        torchmetrics.wrappers.Running(Metric(ff.Confusion(), "accuracy"))


def test_a_bad_name_is_refused_before_training():
    with pytest.raises(ff.InputError, match="Did you mean 'accuracy'"):
        Metric(ff.Confusion(), "acuracy")
    with pytest.raises(ff.InputError, match="average"):
        Metric(ff.Confusion(10), "f1")
    with pytest.raises(ff.InputError, match="template must be an accumulator"):
        Metric("f1")


def test_the_example_equals_scikit_learn(capsys):
    ran = run_example("training_lightning.py")
    x, y = ran["val"].tensors
    expected = sk.f1_score(y, ran["model"].network(x).argmax(1), average="macro")
    assert f"val_f1 {expected:.6f}" in capsys.readouterr().out


if __name__ == "__main__":
    run = fit(sys.argv[1], devices=2, strategy="ddp")
    Path(sys.argv[1], f"{torch.distributed.get_rank()}.json").write_text(json.dumps(run))
