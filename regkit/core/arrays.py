"""Names for the array shapes that regkit passes around."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from regkit.core.errors import RegkitError

Array = NDArray[Any]
Points = NDArray[np.float64]
"""(N, 2) of x, y. Continuous, with (0, 0) at the top-left corner of the top-left pixel."""


def as_points(xy: ArrayLike) -> Points:
    """Check that a caller's points are (N, 2) and finite. One bare (x, y) counts as N = 1."""
    points = np.asarray(xy, dtype=np.float64)
    if points.size == 0 or points.shape == (2,):
        points = points.reshape(-1, 2)
    if points.ndim != 2 or points.shape[1] != 2:
        raise RegkitError(f"points have shape {points.shape}", "Pass an (N, 2) array of x, y")
    if not np.isfinite(points).all():
        raise RegkitError("points include NaN or infinity", "Drop those rows first")
    return points
