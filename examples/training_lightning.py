"""Log metrics from a Lightning module, and stop early. Needs the `lightning` extra and scikit-learn."""

import lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import fourfold as ff
from fourfold.integrations.lightning import Metric
from fourfold.integrations.torch import EvalSampler


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
        self.train_accuracy = Metric(ff.Confusion(labels=10), "accuracy")
        self.val_f1 = Metric(ff.Confusion(labels=10), "f1_macro")

    def training_step(self, batch):
        x, y = batch
        logits = self.network(x)
        self.train_accuracy(logits, y)
        self.log("train_accuracy", self.train_accuracy, on_step=True, on_epoch=True, prog_bar=True)
        return nn.functional.cross_entropy(logits, y)

    def validation_step(self, batch):
        x, y = batch
        self.val_f1.update(self.network(x), y)
        self.log("val_f1", self.val_f1, prog_bar=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


if __name__ == "__main__":
    lightning.seed_everything(0)
    images, digits = load_digits(return_X_y=True)
    x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(digits)
    train, val = TensorDataset(x[:1300], y[:1300]), TensorDataset(x[1300:], y[1300:])
    model = Classifier()
    trainer = lightning.Trainer(
        max_epochs=10, callbacks=EarlyStopping("val_f1", mode="max"), logger=False, enable_checkpointing=False
    )
    trainer.fit(model, DataLoader(train, 32, shuffle=True), DataLoader(val, 64, sampler=EvalSampler(val)))
    print(f"val_f1 {trainer.callback_metrics['val_f1']:.6f}")
