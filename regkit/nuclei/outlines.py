"""A nucleus's outline as distances along evenly spaced rays from its centre: small, and the same for all detectors."""

import numpy as np

from regkit.core.arrays import Array, Points

RAYS = 16
_ANGLES = np.arange(RAYS) * (2 * np.pi / RAYS)
DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
"""(RAYS, 2) unit x, y: the first points along x, and they turn towards y."""

_STEP_PX = 0.5


def polygons(centers_xy: Points, radii: Array) -> Array:
    """(N, RAYS, 2) vertices. With radii above 0 they always make a valid polygon."""
    return centers_xy[:, None] + radii[..., None] * DIRECTIONS


def areas(radii: Array) -> Array:
    """The area inside each smooth outline, in the square of the radii's unit."""
    return np.pi * np.square(radii).mean(axis=1)


def radii_of_instances(instances: Array, ids: Array, centers_xy: Points, reach_px: float = 48) -> Array:
    """(N, RAYS) radii of the objects numbered `ids` in an image of instance numbers, seen from `centers_xy`."""
    steps = np.arange(_STEP_PX / 2, reach_px, _STEP_PX, dtype=np.float32)
    padded = np.pad(instances, 1)
    x, y = (
        (centers_xy[:, axis, None, None].astype(np.float32) + 1 + DIRECTIONS[:, axis, None] * steps)
        .clip(0, padded.shape[1 - axis] - 1)
        .astype(np.int32)
        for axis in (0, 1)
    )
    inside = padded[y, x] == np.asarray(ids)[:, None, None]
    return (np.maximum(inside.sum(axis=2), 1) * _STEP_PX).astype(np.float32)


def star_of_mask(mask: Array) -> tuple[Points, Array]:
    """The (2,) centre and (RAYS,) radii of one object, from truth values that are not all false."""
    rows, columns = np.nonzero(mask)
    center = np.array([columns.mean(), rows.mean()]) + 0.5
    reach = float(np.hypot(np.ptp(rows), np.ptp(columns))) + 2
    return center, radii_of_instances(mask.astype(np.uint8), np.ones(1), center[None], reach)[0]
