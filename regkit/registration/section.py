"""A slide prepared for registration: its tissue, and a stain-neutral density image at several resolutions."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from regkit.core.errors import RegkitError
from regkit.core.masks import bounding_box, fill_holes, grow
from regkit.core.raster import Raster
from regkit.slides.record import SlideRecord
from regkit.slides.slide import Slide
from regkit.slides.source import Box
from regkit.slides.tissue import Tissue, tissue_in

FINEST_MPP = 8.0
"""Adjacent sections share little that is finer than this."""

_MIN_SIDE = 1024  # small specimens are read more finely than FINEST_MPP, to give the fit enough pixels
_MAX_PIXELS = 2.6e6  # large ones more coarsely, so that their cost is bounded
_MASK_SIDE = 640
_MIN_TISSUE_PIXELS = 100
_LUMEN_SHARE = 0.02
_CHANNEL_WEIGHTS = (0.7, 0.3, 0.0)  # haematoxylin, which most slides share, absorbs red; eosin and DAB do far less


@dataclass(frozen=True, eq=False)
class Section:
    """Everything that registration needs from one slide, read once.

    Attributes:
        tissue: The mask, on a grid of at most about 640 pixels a side.
        densities: Density images, 0 on glass, each with pixels √2 times as large as the last.
    """

    record: SlideRecord
    tissue: Tissue
    densities: tuple[Raster, ...]

    @cached_property
    def mask(self) -> Raster:
        """The tissue with its lumens filled: they are structure to match, not part of its outline."""
        pixels = self.tissue.mask.pixels
        framed = np.pad(pixels, round(_LUMEN_SHARE * max(pixels.shape)) + 1)  # joins all the glass into one large gap
        margin = (framed.shape[0] - pixels.shape[0]) // 2
        filled = fill_holes(framed, _LUMEN_SHARE * np.count_nonzero(pixels))[margin:-margin, margin:-margin]
        return self.tissue.mask.with_pixels(np.ascontiguousarray(filled))

    @property
    def finest_step(self) -> float:
        """Level-0 pixels to one pixel of the most detailed image."""
        return self.densities[0].downsample

    @cached_property
    def area(self) -> float:
        """Of the tissue, in level-0 pixels."""
        return int(np.count_nonzero(self.mask.pixels)) * self.mask.downsample**2

    @property
    def least_piece_area(self) -> float:
        """The smallest part that is looked for by itself, in level-0 pixels. Smaller ones could never convince."""
        return max(0.004 * self.area, (24 * self.finest_step) ** 2)

    def density(self, step: float) -> Raster:
        """The coarsest density image that can be sampled every `step` level-0 pixels without looking blurred."""
        index = math.floor(2 * math.log2(step / self.finest_step) + 0.3)
        return self.densities[min(max(index, 0), len(self.densities) - 1)]


def prepare(slide: Slide) -> Section:
    """Read a slide for registration. The cost hardly depends on its size."""
    image = _read(slide, slide.bounds)
    tissue = tissue_in(image.shrunk(max(image.size) / _MASK_SIDE))
    if np.count_nonzero(tissue.mask.pixels):
        box = _box_around(tissue.mask, slide.bounds)
        if _step_for(slide, box) < image.downsample / 1.4 or max(box[2:]) < 0.5 * max(slide.bounds[2:]):
            image = _read(slide, box)  # the tissue is a small part of the scan
            tissue = tissue_in(image.shrunk(max(image.size) / _MASK_SIDE))
    if np.count_nonzero(tissue.mask.pixels) < _MIN_TISSUE_PIXELS:
        raise RegkitError("shows no tissue", "Check that it is the right scan, and not blank", slide.path)
    densities = [_density(image, tissue)]
    densities.append(densities[0].shrunk(math.sqrt(2)))
    while min(densities[-2].size) >= 8:
        densities.append(densities[-2].shrunk(2))
    return Section(SlideRecord.of(slide), tissue, tuple(densities))


def _step_for(slide: Slide, box: Box) -> float:
    side = max(box.width, box.height)
    wanted = min(side / _MIN_SIDE, FINEST_MPP / slide.mpp) if slide.mpp else side / _MIN_SIDE
    return max(1.0, wanted, math.sqrt(box.width * box.height / _MAX_PIXELS))


def _read(slide: Slide, box: Box) -> Raster:
    return slide.overview(round(max(box[2:]) / _step_for(slide, box)), box=box)


def _box_around(mask: Raster, bounds: Box) -> Box:
    column, row, width, height = bounding_box(mask.pixels)
    margin = 4 + max(width, height) // 12
    window = mask.crop(column - margin, row - margin, width + 2 * margin, height + 2 * margin)
    x, y = map(round, window.origin_xy)
    width, height = (round(side * window.downsample) for side in window.size)
    return Box(x, y, min(width, bounds.x + bounds.width - x), min(height, bounds.y + bounds.height - y))


def _density(image: Raster, tissue: Tissue) -> Raster:
    """Optical density on a log scale, so that counterstain shows its structure beside DAB, with the tissue near 1."""
    weights = 255 * np.array([_CHANNEL_WEIGHTS]) / tissue.white_rgb
    grey = cv2.transform(image.pixels, weights)
    overview = cv2.transform(tissue.overview.pixels, weights)
    optical = -np.log(np.arange(256).clip(8) / 255)
    typical = max(float(np.median(optical[overview[tissue.mask.pixels]])), 0.02)
    density = cv2.LUT(grey, np.log2(1 + optical / typical).astype(np.float32))
    near_tissue = grow(tissue.mask.pixels, 3) & ~tissue.artefacts.pixels
    keep = cv2.resize(cv2.blur(near_tissue.astype(np.float32), (3, 3)), image.size)
    return image.with_pixels(density * keep)
