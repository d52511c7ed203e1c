"""Vendor formats that only OpenSlide understands: NDPI, MRXS, SCN, BIF, DICOM, Philips and others."""

from pathlib import Path

import numpy as np
import openslide

from regkit.core.arrays import Array
from regkit.slides.source import Box, Level, as_rgb, damaged


def detect_vendor(path: Path) -> str | None:
    """OpenSlide's name for the file's format, if it knows it."""
    return openslide.OpenSlide.detect_format(path)


class OpenSlideSource:
    """Reads through OpenSlide, and reopens the file after an error, which kills a handle."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._slide = slide = self._open()
        properties = slide.properties
        self.format = properties.get(openslide.PROPERTY_NAME_VENDOR, "openslide")
        steps = zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        self.levels = [Level(size, (step, step)) for size, step in steps]
        self.shortcuts: list[Level] = []
        whole = zip(Box._fields, (0, 0, *slide.dimensions), strict=True)
        self.bounds = Box(*(int(properties.get(f"openslide.bounds-{name}", value)) for name, value in whole))
        sides = [float(properties[key]) for key in ("openslide.mpp-x", "openslide.mpp-y") if key in properties]
        self.stated_mpp = sum(sides) / len(sides) if sides else None

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        step = self.levels[level].downsample_xy[0]
        corner = (round(x * step), round(y * step))
        try:
            region = self._slide.read_region(corner, level, (width, height))
        except openslide.OpenSlideError:
            # Another thread's bad tile may have killed the shared handle, so only a private one can tell.
            own = self._open()
            try:
                region = own.read_region(corner, level, (width, height))
            except openslide.OpenSlideError as error:
                raise damaged(self._path, error) from error
            self._slide = own
        return as_rgb(np.asarray(region))

    def close(self) -> None:
        self._slide.close()

    def _open(self) -> openslide.OpenSlide:
        try:
            return openslide.OpenSlide(self._path)
        except openslide.OpenSlideError as error:
            raise damaged(self._path, error) from error
