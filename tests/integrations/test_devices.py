"""Arrays that are not in host memory. Without a GPU, CPU arrays are made to take the same path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.metrics as sk
import torch

import fourfold as ff
from fourfold.inputs.containers import tensors
from fourfold.integrations.torch import all_merge


class Remote(torch.Tensor):
    """Like a CUDA tensor, it gives up its values only when forced. So do the results of its operations."""

    is_cpu = False

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("this tensor is on a device")
        return self.as_subclass(torch.Tensor).numpy(force=True)


def to_torch(values, dtype=None):
    return torch.tensor(values, dtype=dtype and getattr(torch, dtype))


@pytest.fixture(params=["torch", "jax"])
def upload(request, monkeypatch):
    if request.param == "torch":
        return lambda *given: to_torch(*given).as_subclass(Remote)
    monkeypatch.setattr(tensors, "on_host", lambda array: False)
    return jnp.asarray


@pytest.fixture
def crossed(monkeypatch):
    """Everything that is brought to the host."""
    arrays, download = [], tensors._download
    monkeypatch.setattr(tensors, "_download", lambda tensor: arrays.append(got := download(tensor)) or got)
    return arrays


def quarters(*shape):
    """Scores that every float type holds exactly, with many ties."""
    return np.random.default_rng(0).integers(-8, 8, shape) / 4


def check_labels(upload, dtype):
    """Argmax, top-k and thresholds, against scikit-learn."""
    logits, y = quarters(4, 40, 50), np.random.default_rng(1).integers(-1, 40, (4, 50))
    flat, kept = np.moveaxis(logits, 1, -1)[y >= 0], y[y >= 0]
    logits[:, 0][y < 0] = np.nan
    cm = ff.Confusion(40, ignore=-1, top_k=[3]).update(upload(y), upload(logits, dtype), class_axis=1)
    assert (cm.matrix() == sk.confusion_matrix(kept, flat.argmax(1), labels=range(40))).all()
    lowest_wins = flat - np.arange(40) / 1000
    assert cm.top_k_accuracy(3) == sk.top_k_accuracy_score(kept, lowest_wins, k=3, labels=range(40))
    sliced = ff.Sliced(cm).update(
        y, upload(logits, dtype), class_axis=1, by=upload(y % 2), mask=upload(y >= 0)
    )
    assert sliced.total() == cm
    hot = np.eye(40, dtype=bool)[kept]
    binary = ff.Confusion(threshold=0.5).update(upload(hot), upload(flat, dtype))
    assert (binary.matrix() == sk.confusion_matrix(hot.ravel(), flat.ravel() >= 0.5)).all()
    tags = ff.MultiLabel(40, threshold=0.5).update(upload(hot), upload(flat, dtype))
    assert tags.f1("samples") == pytest.approx(sk.f1_score(hot, flat >= 0.5, average="samples"))
    assert ff.Confusion().update(upload(y), upload(y)).accuracy() == 1
    assert ff.MultiLabel(40).update(upload(hot), upload(hot)).accuracy() == 1


def check_scores(upload, dtype):
    logits, y = quarters(300, 3), np.arange(300) % 3
    binary = ff.Scores(kind="logit").update(upload(y == 0), upload(logits[:, 0], dtype), mask=upload(y < 2))
    assert binary.roc_auc() == pytest.approx(sk.roc_auc_score(y[y < 2] == 0, logits[y < 2, 0]))
    loss = ff.Scores(kind="logit").update(upload(y), upload(logits, dtype)).log_loss()
    assert loss == pytest.approx(sk.log_loss(y, to_torch(logits).softmax(1)))
    tags = ff.Scores(kind="logit", multilabel=True).update(upload(np.eye(3)[y]), upload(logits, dtype))
    assert tags.roc_auc("macro") == pytest.approx(sk.roc_auc_score(np.eye(3)[y], logits))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_scores_are_reduced_before_they_cross(upload, crossed, dtype):
    check_labels(upload, dtype)
    assert crossed
    assert all(array.dtype.kind in "biu" for array in crossed)
    assert all(array.size <= 4 * 50 or array.itemsize == 1 for array in crossed)


def test_scores_needs_them_all(upload):
    check_scores(upload, "bfloat16")


@pytest.mark.parametrize(
    ("template", "truth", "scores"),
    [
        (ff.Confusion(missing="skip"), [1, 1], [[-np.inf, 0.7], [np.nan, 1]]),
        (ff.Confusion(threshold=0.7, missing="skip"), [1, 1], [0.7, np.nan]),
        (ff.MultiLabel(2, threshold=0.7, missing="skip"), [[0, 1], [0, 1]], [[-np.inf, 0.7], [0, np.nan]]),
    ],
)
def test_nan_is_found_on_the_device(upload, template, truth, scores):
    counted = template.empty().update(truth, upload(scores, "float32"))
    assert (counted.count, counted.skipped, counted.accuracy()) == (1, 1, 1)
    with pytest.raises(ff.InputError, match="y_pred .* at row 1.*missing"):
        type(template)(**template._settings() | {"missing": "raise"}).update(truth, upload(scores, "float32"))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float8_e4m3fn"])
def test_jax_arrays_on_the_host(dtype):
    check_labels(jnp.asarray, dtype)
    check_scores(jnp.asarray, dtype)


def test_a_traced_array_is_refused():
    with pytest.raises(ff.InputError, match="outside jit"):
        jax.jit(lambda y: ff.Confusion().update(y, y).count)(jnp.arange(3))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_and_nccl(crossed, tmp_path, monkeypatch):
    def upload(*given):
        return to_torch(*given).cuda()

    for dtype in ("float32", "float16", "bfloat16"):
        check_labels(upload, dtype)
    assert all(array.dtype.kind in "biu" for array in crossed)
    check_scores(upload, "float16")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        assert all_merge(ff.Confusion().update([0, 1], [0, 0])).accuracy() == 0.5
    finally:
        torch.distributed.destroy_process_group()
