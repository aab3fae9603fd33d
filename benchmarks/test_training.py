"""The metrics of a training loop, on CPU tensors, against torchmetrics with its checks off."""

import pytest
import torch
import torchmetrics
import torchmetrics.classification as tm

import fourfold as ff
from fourfold.integrations.lightning import Metric
from fourfold.integrations.torch import Deferred

NAMES = ("accuracy", "precision_macro", "recall_macro", "f1_macro")


def collection(accuracy):
    """Weighted accuracy equals micro, and lets all four metrics share one state."""
    kinds = (tm.MulticlassAccuracy, tm.MulticlassPrecision, tm.MulticlassRecall, tm.MulticlassF1Score)
    averages = (accuracy, "macro", "macro", "macro")
    metrics = [
        kind(10, average=average, validate_args=False) for kind, average in zip(kinds, averages, strict=True)
    ]
    return torchmetrics.MetricCollection(dict(zip(NAMES, metrics, strict=True)))


def test_evaluation_step(race):
    torch.manual_seed(0)
    y = torch.randint(0, 10, (256,))
    logits = torch.randn(256, 10) + 2 * torch.eye(10)[y]
    ours = {"declared": ff.Confusion(10), "discovered": ff.Confusion()}
    peers = {"torchmetrics": collection("micro"), "torchmetrics (one state)": collection("weighted")}
    adapter = Metric(ff.Confusion(10), *NAMES)
    for cm in ours.values():
        cm.update(y, logits)
        for other in (*peers.values(), adapter):
            theirs = {name: value.item() for name, value in other(logits, y).items()}
            assert cm.compute(*NAMES) == pytest.approx(theirs, abs=1e-6)
    race(
        "Evaluation step, 256 × 10 logits as tensors, four metrics",
        {name: lambda cm=cm: cm.update(y, logits) for name, cm in ours.items()},
        {name: lambda m=m: m.update(logits, y) for name, m in peers.items()},
        target=20,
    )
    race(
        "The same step, also reading the four values",
        {name: lambda cm=cm: cm.update(y, logits).compute(*NAMES) for name, cm in ours.items()},
        {name: lambda m=m: (m.update(logits, y), m.compute()) for name, m in peers.items()},
        target=20,
    )
    race(
        "The same step through the Lightning adapter, with the batch's values",
        lambda: adapter(logits, y),
        {name: lambda m=m: m(logits, y) for name, m in peers.items()},
        target=1,
    )


def test_segmentation(race):
    torch.manual_seed(0)
    logits = torch.randn(8, 21, 512, 512)
    y = torch.randint(0, 21, (8, 512, 512)).masked_fill(torch.rand(8, 512, 512) < 0.05, 255)

    def ours():
        return ff.Confusion(21, ignore=255).update(y, logits, class_axis=1).jaccard("macro")

    def theirs():
        metric = tm.MulticlassJaccardIndex(21, ignore_index=255, validate_args=False)
        metric.update(logits, y)
        return metric.compute().item()

    assert ours() == pytest.approx(theirs(), abs=1e-6)
    race("Segmentation logits (8, 21, 512, 512), 255 ignored", ours, {"torchmetrics": theirs}, target=2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_training_steps_on_a_gpu(race):
    torch.manual_seed(0)
    x, y = torch.randn(256, 1024, device="cuda"), torch.randint(0, 10, (256,), device="cuda")
    layers = [layer for _ in range(4) for layer in (torch.nn.Linear(1024, 1024), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers, torch.nn.Linear(1024, 10)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def epoch(update, read):
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits := model(x), y).backward()
            optimizer.step()
            update(logits.detach())
        read()
        torch.cuda.synchronize()

    queue, peer = Deferred(ff.Confusion(10)), collection("weighted").cuda()

    def ours():
        epoch(lambda logits: queue.update(y, logits), lambda: queue.flush().compute(*NAMES))

    race(
        "100 training steps on a GPU with Deferred, four metrics",
        ours,
        {"torchmetrics": lambda: epoch(lambda logits: peer.update(logits, y), peer.compute)},
        target=1,
    )
    race("The same, against no metric", ours, {"no metric": lambda: epoch(len, list)}, target=0.8)
