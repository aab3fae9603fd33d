"""Metrics that torchmetrics has too, and names in the adapters."""

import pytest
import torch
from torchmetrics.functional import classification as peer
from torchmetrics.functional.segmentation import dice_score
from torchmetrics.functional.text import perplexity

import fourfold as ff
from fourfold.integrations import lightning, river

RANDOM = torch.Generator().manual_seed(0)
P = torch.rand(500, generator=RANDOM, dtype=torch.float64)
Y = (torch.rand(500, generator=RANDOM) < P**2).long()
MASKS = torch.randint(0, 4, (3, 8, 8), generator=RANDOM)
LOGITS = torch.randn(3, 4, 8, 8, generator=RANDOM) + torch.eye(4)[MASKS].movedim(-1, 1)


def test_metrics_of_scores():
    expected = {
        "eer": peer.binary_eer(P, Y),
        "mce": peer.binary_calibration_error(P, Y, n_bins=10, norm="max"),
        "partial_auc@fpr=0.2": peer.binary_auroc(P, Y, max_fpr=0.2),
        "recall@precision=0.7": peer.binary_recall_at_fixed_precision(P, Y, 0.7)[0],
        "specificity@sensitivity=0.9": peer.binary_specificity_at_sensitivity(P, Y, 0.9)[0],
    }
    found = ff.Scores().update(Y, P).compute(*expected)
    assert found == pytest.approx({name: value.item() for name, value in expected.items()}, abs=1e-6)
    tokens, ids = LOGITS.flatten(2).movedim(1, -1), MASKS.flatten(1)
    assert ff.Scores(kind="logit").update(ids, tokens, class_axis=-1).perplexity() == pytest.approx(
        perplexity(tokens, ids).item(), 1e-5
    )


def test_dice_without_the_background_is_one_value_for_lightning():
    metric = lightning.Metric(ff.Confusion(4), "dice_macro[1,2,3]")
    metric.update(LOGITS, MASKS, class_axis=1)
    whole = LOGITS.argmax(1).reshape(1, -1, 8), MASKS.reshape(1, -1, 8)
    expected = dice_score(*whole, 4, include_background=False, average="macro", input_format="index")
    assert metric.compute().item() == pytest.approx(expected.item(), 1e-6)
    assert metric.higher_is_better
    each = lightning.Metric(ff.Confusion(4), "dice[*]")
    assert list(each(LOGITS, MASKS, class_axis=1)) == [f"dice[{label}]" for label in range(4)]


def test_river():
    metric = river.Metric(ff.Confusion(), "fnr[cat]")
    for pair in [("cat", "cat"), ("cat", "dog"), ("dog", "fox")]:
        metric.update(*pair)
    assert (metric.get(), metric.bigger_is_better) == (0.5, False)
    with pytest.raises(ff.InputError, match="Name the class"):
        river.Metric(ff.Confusion(), "fnr[*]")


@pytest.mark.parametrize(("name", "higher", "worst"), [("gap(mcc)", False, 2), ("ratio(recall)", True, 0)])
def test_lightning_can_checkpoint_on_a_gap_or_a_ratio(name, higher, worst):
    metric = lightning.Metric(ff.Sliced(ff.Confusion()), name)
    assert metric.higher_is_better is higher
    assert metric(torch.tensor([0, 0]), torch.tensor([0, 0]), by=["a", "b"]).item() == worst
