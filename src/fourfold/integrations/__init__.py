"""One thin module for each framework: torch, lightning, transformers, river, dask and spark.

Import the one you need, as in `from fourfold.integrations import torch`. Each has an extra of its name.
"""
