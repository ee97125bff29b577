"""The mathematics, on arrays alone.

Observations run along the last axis of every array. Shapes are written with n rows, J categories,
q = J - 1 equations, p columns and k parameters.
"""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
