"""torch tensors in host memory."""

import tracemalloc

import numpy as np
import pytest
import sklearn.metrics as sk
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

import fourfold as ff

FORMS = {
    "float32": lambda t: t,
    "float64": torch.Tensor.double,
    "float16": torch.Tensor.half,
    "bfloat16": torch.Tensor.bfloat16,
    "float8": lambda t: t.to(torch.float8_e4m3fn),
    "grad": lambda t: t.clone().requires_grad_() * 1,
    "bfloat16 parameter": lambda t: torch.nn.Parameter(t.bfloat16()),
    "transposed": lambda t: t.T.contiguous().T,
    "strided bfloat16": lambda t: t.bfloat16().repeat_interleave(2, 1)[:, ::2],
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_equals_scikit_learn(form):
    y, logits = torch.randint(0, 5, (400,)), form(torch.randn(400, 5))
    exact, hot = logits.detach().double().numpy(), torch.eye(5)[y]
    for template in (ff.Confusion(), ff.Confusion(5)):
        assert (template.update(y, logits).matrix() == sk.confusion_matrix(y, exact.argmax(1))).all()
    binary = ff.Confusion(threshold=0.25).update(y == 0, logits[:, 0])
    assert (binary.matrix() == sk.confusion_matrix(y == 0, exact[:, 0] >= 0.25)).all()
    weight = form(torch.rand(400, 2))[:, 0]
    scores = ff.Scores(kind="logit").update(y == 0, logits[:, 0], sample_weight=weight)
    assert scores.roc_auc() == pytest.approx(
        sk.roc_auc_score(y == 0, exact[:, 0], sample_weight=weight.tolist())
    )
    loss = torch.nn.functional.cross_entropy(logits.double(), y).item()
    assert ff.Scores(kind="logit").update(y, logits).log_loss() == pytest.approx(loss)
    tags = ff.MultiLabel(5, threshold=0).update(form(hot), logits)
    assert tags.f1("samples") == pytest.approx(sk.f1_score(hot, exact >= 0, average="samples"))


def test_single_events_and_lists_of_tensors():
    y, logits = torch.tensor([2, 0]), torch.eye(3, requires_grad=True)[[2, 1]]
    one = ff.Confusion().update_one(y[0], logits[0]).update_one(y[1], logits[1])
    assert one == ff.Confusion().update(list(y), list(logits))
    assert one.matrix().tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(2).to_sparse(),
        lambda: torch.eye(2, device="meta"),
        lambda: torch.eye(2, dtype=torch.complex64),
        lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(1)]),
        lambda: torch.eye(2).max(1),
    ],
)
def test_what_is_not_a_dense_real_tensor_is_refused(make):
    with pytest.raises(ff.InputError, match="y_pred .*(tensor|not a real number)"):
        ff.Confusion().update(torch.tensor([0, 1]), make())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_segmentation(dtype, layout):
    logits = torch.randn(3, 21, 200, 190).to(dtype, memory_format=layout)
    y = torch.randint(0, 21, (3, 200, 190), dtype=torch.uint8).masked_fill(torch.rand(3, 200, 190) < 0.1, 255)
    cm = ff.Confusion(21, ignore=255).update(y, logits, class_axis=1)
    assert (cm.matrix() == sk.confusion_matrix(y[y != 255], logits.argmax(1)[y != 255])).all()
    assert cm.empty().update(y[:, None], logits, class_axis=1) == cm


class Allocations(TorchDispatchMode):
    """Records the size of each new tensor, which tracemalloc cannot see."""

    def __init__(self, known):
        super().__init__()
        self.known, self.sizes = known.untyped_storage().data_ptr(), [0]

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.untyped_storage().data_ptr() != self.known:
            self.sizes.append(result.untyped_storage().nbytes())
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_token_logits_are_never_copied_whole(dtype):
    whole = torch.rand(4, 257, 50_000, dtype=dtype).requires_grad_()
    logits = whole[:, :-1]  # Shifted, as for a language model, and so not contiguous.
    pred = logits.argmax(-1)
    y = torch.where(torch.rand(4, 256) < 0.5, pred, 7).masked_fill(torch.rand(4, 256) < 0.3, -100)
    cm = ff.Confusion(ignore=-100).update(y[:1], logits[:1], class_axis=-1).reset()  # Loads the kernels.
    ff.set_threads(1)
    tracemalloc.start()
    try:
        with Allocations(whole) as torch_allocations:
            cm.update(y, logits, class_axis=-1)
        assert tracemalloc.get_traced_memory()[1] + max(torch_allocations.sizes) < whole.nbytes / 3
    finally:
        tracemalloc.stop()
        ff.set_threads(None)
    assert cm.count == (y != -100).sum()
    assert cm.accuracy() == sk.accuracy_score(y[y != -100], pred[y != -100])


def count_a_large_batch(_):
    y = torch.arange(3_000_000) % 3
    return ff.Confusion().update(y, y // 2), ff.Scores().update(y == 0, y / 4)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_after_the_parent_has_used_threads():
    threads = torch.get_num_threads()
    ff.set_threads(2)
    try:
        count_a_large_batch(None)
        options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 200}
        tables, scores = zip(*DataLoader(range(2), collate_fn=count_a_large_batch, **options), strict=True)
    finally:
        ff.set_threads(None)
    assert (sum(tables).count, sum(tables).accuracy(), sum(scores).roc_auc()) == (6_000_000, 1 / 3, 0)
    assert torch.get_num_threads() == threads


def test_predictions_are_counted_from_a_tensor():
    chances = np.random.default_rng(0).random(500)
    acc = ff.Predictions(ff.Scores()).update(None, torch.from_numpy(np.c_[1 - chances, chances]))
    assert acc.compute("selection_rate", "mean_score") == pytest.approx(
        {"selection_rate": (chances >= 0.5).mean(), "mean_score": chances.mean()}
    )
