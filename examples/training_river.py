"""Score an online model as it learns, on the phishing data that river includes. Needs the `river` extra."""

from river import datasets, evaluate, linear_model, preprocessing

import fourfold as ff
from fourfold.integrations.river import Metric

if __name__ == "__main__":
    model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
    auc = Metric(ff.Scores(), "roc_auc")
    evaluate.progressive_val_score(datasets.Phishing(), model, auc, print_every=250)
    scores = auc.accumulator
    print("95% interval: {:.4f} to {:.4f}".format(*scores.interval("roc_auc")))
    print(f"best threshold for F1: {scores.best_threshold('f1'):.4f}")
