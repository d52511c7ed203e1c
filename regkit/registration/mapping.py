"""The map between two slides: a warp for each piece of tissue, and where each piece lies on either slide."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from regkit.core.arrays import Array, Points
from regkit.core.raster import Raster
from regkit.core.transforms import Warp

GLASS = 0
UNMATCHED = 255
"""Labels of a layout. Those between them are the index of a matched piece, plus one."""


@dataclass(frozen=True, eq=False)
class Layout:
    """One slide's tissue as a raster of labels: `GLASS`, `UNMATCHED`, or a piece's index plus one."""

    labels: Raster

    def is_matched(self, xy: Points) -> Array:
        """Whether each point lies on tissue that has a counterpart on the other slide."""
        labels = self.labels.at(xy)
        return (labels != GLASS) & (labels != UNMATCHED)

    def is_unmatched(self, xy: Points) -> Array:
        """Whether each point lies on tissue that has none. Glass is neither matched nor unmatched."""
        return self.labels.at(xy) == UNMATCHED

    def piece_at(self, xy: Points) -> Array:
        """Index of the piece under each point, or of the nearest one."""
        return self.nearest_piece.at(xy, outside=None)

    @cached_property
    def nearest_piece(self) -> Raster:
        """`piece_at` for every pixel of the layout."""
        labels = self.labels.pixels
        matched = (labels != GLASS) & (labels != UNMATCHED)
        return self.labels.with_pixels(spread_labels(np.where(matched, labels, 0)).clip(1) - 1)


@dataclass(frozen=True, eq=False)
class Mapping:
    """Warps, the largest piece first. A point follows the piece that it lies on, or the nearest one."""

    warps: Sequence[Warp]
    fixed: Layout
    moving: Layout

    def to_moving(self, xy: Points, pieces: Array | None = None) -> Points:
        """Map fixed points. `pieces` gives each point's warp, for keeping an outline in one piece."""
        return self._apply(Warp.forward, self.fixed, xy, pieces)

    def to_fixed(self, xy: Points, pieces: Array | None = None) -> Points:
        """Map moving points, as `to_moving` does."""
        return self._apply(Warp.inverse, self.moving, xy, pieces)

    def _apply(self, way: Callable[[Warp, Points], Points], start: Layout, xy: Points, pieces: Array | None) -> Points:
        if len(self.warps) == 1:
            return way(self.warps[0], xy)
        pieces = start.piece_at(xy) if pieces is None else pieces
        mapped = np.empty((len(xy), 2))
        for index in np.flatnonzero(np.bincount(pieces)).tolist():
            chosen = pieces == index
            mapped[chosen] = way(self.warps[index], xy[chosen])
        return mapped


def spread_labels(labels: Array) -> Array:
    """Give every zero pixel the label of the nearest pixel that has one."""
    seeds = labels[labels > 0]
    if not len(seeds) or seeds.min() == seeds.max():
        return np.full_like(labels, seeds.max(initial=0))
    empty = (labels == 0).astype(np.uint8)
    _, nearest = cv2.distanceTransformWithLabels(empty, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    return seeds[nearest - 1]  # OpenCV numbers the seeds in row order
