"""Views of the registry for code that does not read it yet."""

from fourfold.metrics.registry import REGISTRY

_ALL = set(REGISTRY.values())
PROPORTIONS = {d.name: d.ratio for d in REGISTRY.values() if d.basis == "class" and d.interval == "share"}
PER_CLASS = {d.name: d.apply for d in REGISTRY.values() if d.basis == "class"}
OVERALL = {d.name: d.apply for d in REGISTRY.values() if d.basis == "classes"}
RANKING = ("roc_auc", "average_precision", "ks")
CALIBRATION = ("log_loss", "brier", "ece")
ROW_SHARES = ("accuracy", "error_rate", "top_k_accuracy")
LABEL_SETS = ("subset_accuracy", "hamming_loss")
