"""Count a simulated Spark data frame on a local session. Needs the `spark` extra and Java."""

import os
import sys

from pyspark.sql import SparkSession

import fourfold as ff
from fourfold.integrations.spark import evaluate

if __name__ == "__main__":
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # The executors need this Python's fourfold.
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    with SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate() as spark:
        df = spark.range(1_000_000, numPartitions=8).selectExpr(
            "id % 2 as label", "0.3 * (id % 2) + 0.7 * rand(0) as score", "id % 3 as shop"
        )
        by_shop = evaluate(df, ff.Sliced(ff.Scores()), y_true="label", y_pred="score", by="shop")
    for shop, part in by_shop.items():
        print(f"Shop {shop}: ROC AUC {part.roc_auc():.3f} on {part.count:,} rows")
