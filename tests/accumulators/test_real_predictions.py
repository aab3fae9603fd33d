"""Published answers on other people's predictions, streamed in uneven batches through worker processes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

import fourfold as ff
from tests.laws import uneven
from tests.real_data import real


def count(template, truth, pred):
    cm = template.empty()
    for piece in uneven(np.random.default_rng(1), len(truth), 7):
        cm.update(truth[piece], pred[piece])
    return cm


@pytest.fixture(scope="module", params=["fork", "spawn"])
def sharded(request):
    big = np.ones(3_000_000, np.int64)
    ff.Confusion().update(big, big)  # The parent has used threads before it forks.
    with ProcessPoolExecutor(2, multiprocessing.get_context(request.param)) as pool:

        def run(template, truth, pred):
            truth, pred = np.asarray(truth), np.asarray(pred)
            shards = uneven(np.random.default_rng(0), len(truth), 5)
            return ff.merge(
                f.result(120) for f in [pool.submit(count, template, truth[s], pred[s]) for s in shards]
            )

        yield run


def test_two_class_example(sharded):
    frame = pd.read_csv(real("yardstick_two_class_example.csv"))
    for threshold, column in [(None, "predicted"), (0.5, "Class1")]:
        cm = sharded(ff.Confusion(positive="Class1", threshold=threshold), frame["truth"], frame[column])
        assert [cm.accuracy(), cm.kappa()] == pytest.approx([0.838, 0.675], abs=5e-4)


def test_hpc_cv(sharded):
    frame = pd.read_csv(real("yardstick_hpc_cv.csv"))
    cm = sharded(ff.Confusion(), frame["obs"], frame["pred"])
    assert [cm.precision("macro"), cm.precision("micro")] == pytest.approx([0.631, 0.709], abs=5e-4)


def test_pathology(sharded):
    frame = pd.read_csv(real("yardstick_pathology.csv"))
    cm = sharded(ff.Confusion(positive="abnorm"), frame["pathology"], frame["scan"])
    assert (cm.tp, cm.fn, cm.fp, cm.tn) == (231, 27, 32, 54)


def test_imagenet(sharded):
    frame = pd.read_csv(real("reliability_imagenet_resnext101.csv"))
    assert sharded(ff.Confusion(), frame["true_label"], frame["pred_label"]).accuracy() == 0.79312


@pytest.mark.parametrize(("name", "accuracy"), [("imdb", 0.89576), ("cifar10", 0.9294)])
def test_cleanlab(sharded, name, accuracy):
    truth, scores = (np.load(real(f"cleanlab_{name}_{part}.npy")) for part in ("labels", "probs"))
    assert sharded(ff.Confusion(), truth, scores).accuracy() == accuracy


@pytest.mark.slow
def test_workers_can_use_threads_too(sharded):
    labels = np.arange(30_000_000, dtype=np.int32).astype(np.uint8) % 2
    assert sharded(ff.Confusion(), labels, labels).tp == 15_000_000
