"""Train a tiny token classifier on made-up data with `Trainer`. Needs the `transformers` extra."""

import tempfile

import torch
from transformers import BertConfig, BertForTokenClassification, Trainer, TrainingArguments, set_seed

import fourfold as ff
from fourfold.integrations.transformers import ComputeMetrics


def sentences(n):
    """A token's tag is its id modulo 3. The ends of the sentences are padding."""
    tokens = torch.randint(1, 30, (n, 12)) * (torch.arange(12) < torch.randint(4, 13, (n, 1)))
    return [
        {"input_ids": t, "attention_mask": t > 0, "labels": torch.where(t > 0, t % 3, -100)} for t in tokens
    ]


if __name__ == "__main__":
    set_seed(0)
    size = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = BertForTokenClassification(BertConfig(vocab_size=30, num_labels=3, **size))
    metrics = ComputeMetrics(ff.Confusion(labels=3), "accuracy", "f1_macro")
    train, val = sentences(200), sentences(50)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            learning_rate=0.002,
            eval_strategy="epoch",
            batch_eval_metrics=True,  # Logits are counted batch by batch, and never pile up.
            report_to="none",
        )
        Trainer(model, arguments, train_dataset=train, eval_dataset=val, compute_metrics=metrics).train()
    print(metrics.accumulator.matrix())
