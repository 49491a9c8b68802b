"""The array type. Shapes are stated where arrays are passed."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
