"""Train a small network on scikit-learn's digits, with live metrics. Needs torch, scikit-learn and tqdm.

In one process:  python examples/training_torch.py
In two:          torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/training_torch.py
"""

import os

import torch
import torch.distributed as dist
from sklearn import datasets, metrics
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset
from tqdm import tqdm

import fourfold as ff
from fourfold.integrations.torch import EvalSampler, all_merge


def train(network, data, rank, ranks):
    model = nn.parallel.DistributedDataParallel(network) if ranks > 1 else network
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    sampler = DistributedSampler(data, ranks, rank)
    for epoch in range(5):
        sampler.set_epoch(epoch)
        seen = ff.Confusion(labels=10)
        bar = tqdm(DataLoader(data, 32, sampler=sampler), f"epoch {epoch}", disable=rank > 0)
        for x, y in bar:
            logits = model(x)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, y).backward()
            optimizer.step()
            bar.set_postfix(seen.update(y, logits).compute("accuracy", "f1_macro"))  # This rank's rows.


@torch.no_grad()
def evaluate(network, data):
    scores = ff.Scores(labels=10, kind="logit")
    for x, y in DataLoader(data, 64, sampler=EvalSampler(data)):
        scores.update(y, network(x))
    return all_merge(scores)


@torch.no_grad()
def compare(total, network, x, y):
    probabilities = network(x).double().softmax(1)
    reference = {
        "accuracy": metrics.accuracy_score(y, probabilities.argmax(1)),
        "f1_macro": metrics.f1_score(y, probabilities.argmax(1), average="macro"),
        "roc_auc_macro": metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, probabilities),
    }
    print(f"{'':14}{'fourfold':>10}{'scikit-learn':>14}\n{'rows':14}{total.count:10}{len(y):14}")
    for name, value in total.compute(*reference).items():
        print(f"{name:14}{value:10.6f}{reference[name]:14.6f}")


if __name__ == "__main__":
    rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if ranks > 1:
        dist.init_process_group("gloo")
    torch.manual_seed(0)
    images, digits = datasets.load_digits(return_X_y=True)
    x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(digits)
    network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
    train(network, TensorDataset(x[:1300], y[:1300]), rank, ranks)
    total = evaluate(network, TensorDataset(x[1300:], y[1300:]))
    if rank == 0:
        compare(total, network, x[1300:], y[1300:])
    if ranks > 1:
        dist.destroy_process_group()
