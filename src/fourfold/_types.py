"""Type aliases that the whole package shares."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Label: TypeAlias = int | str

Traits: TypeAlias = dict[str, Label]
"""What the data has settled and later data must agree with, such as whether labels are strings."""
