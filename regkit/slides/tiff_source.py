"""SVS, OME-TIFF and plain TIFF, by decoding the stored tiles or strips directly."""

import struct
import threading
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.slides.source import Box, Level, as_rgb, check_decodable, damaged
from regkit.slides.tiff_metadata import is_fluorescence, stated_mpp

# tifffile and its codecs report a malformed file with any of these.
TIFF_ERRORS = (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, SyntaxError, OSError, struct.error)


class TiffSource:
    """Reads the largest image in the file, so never a label or a macro photograph."""

    def __init__(self, path: Path, tiff: tifffile.TiffFile) -> None:
        self._path, self._tiff = path, tiff
        self._lock = threading.Lock()
        self._last_strip: tuple[tuple[int, int], Array] | None = None
        self._check_directory()
        series = max(tiff.series, key=lambda each: each.keyframe.imagewidth * each.keyframe.imagelength)
        self._check_brightfield(series)
        self._planes = [self._pages_of(level) for level in series.levels]
        sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in series.levels]
        self.format = "aperio" if tiff.is_svs else "ome-tiff" if tiff.is_ome else "tiff"
        self.levels = [Level.covering(size, sizes[0]) for size in sizes]
        self.bounds = Box(0, 0, *sizes[0])
        self.stated_mpp = stated_mpp(tiff, series)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        try:
            planes = [self._read_plane(page, plane, x, y, width, height) for page, plane in self._planes[level]]
        except TIFF_ERRORS as error:
            raise damaged(self._path, f"near x={x}, y={y} of level {level}: {error}") from error
        pixels = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        key = self._planes[level][0][0].keyframe
        if key.photometric == tifffile.PHOTOMETRIC.PALETTE:
            pixels = key.colormap.T[pixels[..., 0]]
        elif key.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels
        return as_rgb(pixels)

    def close(self) -> None:
        self._tiff.close()

    def _check_directory(self) -> None:
        """tifffile stops quietly at a page that lies beyond the end of the file."""
        if not len(self._tiff.pages):
            raise damaged(self._path, "its table of contents is missing")
        layout = self._tiff.tiff
        if any(self._bytes(self._tiff.pages.next_page_offset or 0, layout.offsetsize)):
            raise damaged(self._path, "some of its pages are missing")

    def _check_brightfield(self, series: tifffile.TiffPageSeries) -> None:
        if is_fluorescence(self._tiff, series):
            cause = "is a fluorescence or multichannel image"
            raise RegkitError(cause, "Give a brightfield (H&E or chromogenic IHC) scan", self._path)
        key = series.keyframe
        if key.dtype not in ("uint8", "uint16") or key.bitspersample not in (8, 16) or key.photometric in (5, 8, 9):
            cause = (
                f"stores {key.bitspersample}-bit {key.dtype} samples as {tifffile.PHOTOMETRIC(key.photometric).name}"
            )
            raise RegkitError(cause, "Export it as 8-bit RGB", self._path)

    def _pages_of(self, level: tifffile.TiffPageSeries) -> list[tuple[Any, int]]:
        """(page, plane within it) for each colour that is stored apart, at the first focus depth and time."""
        key = level.keyframe
        channels, stride = 1, 1
        if "C" in level.axes and key.samplesperpixel == 1:
            axis = level.axes.index("C")
            channels, stride = level.shape[axis], int(np.prod(level.shape[axis + 1 : level.axes.index("Y")]))
        pages: list[Any] = [level.pages[index * stride] for index in range(channels)]
        for page in pages:
            if (np.add(page.dataoffsets, page.databytecounts, dtype=np.int64) > self._tiff.filehandle.size).any():
                raise damaged(self._path, "the file ends before its pixels do")
        _ = key.decode  # built here because building it is not thread-safe
        return [(page, plane) for page in pages for plane in range(key.shaped[0])]

    def _read_plane(self, page: Any, plane: int, x: int, y: int, width: int, height: int) -> Array:
        key = page.keyframe
        samples = key.shaped[-1]
        if key.is_memmappable and not key.is_tiled:
            stored = np.memmap(self._path, self._tiff.byteorder + key.dtype.char, "r", page.dataoffsets[0], key.shaped)
            return np.array(stored[plane, 0, y : y + height, x : x + width], dtype=key.dtype)
        tile_width, tile_height = (
            (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, key.rowsperstrip)
        )
        check_decodable(self._path, tile_width * tile_height)
        across, down = -(-key.imagewidth // tile_width), -(-key.imagelength // tile_height)
        window = np.empty((height, width, samples), key.dtype)
        for row in range(y // tile_height, (y + height - 1) // tile_height + 1):
            top, bottom = max(y, row * tile_height), min(y + height, (row + 1) * tile_height)
            for column in range(x // tile_width, (x + width - 1) // tile_width + 1):
                left, right = max(x, column * tile_width), min(x + width, (column + 1) * tile_width)
                tile = self._segment(page, (plane * down + row) * across + column)
                target = window[top - y : bottom - y, left - x : right - x]
                if tile is None:
                    target[:] = np.iinfo(key.dtype).max
                else:
                    target[:] = tile[top % tile_height :, left % tile_width :][: bottom - top, : right - left]
        return window

    def _segment(self, page: Any, index: int) -> Array | None:
        """One decoded tile or strip; None where the scanner stored nothing."""
        key, place = page.keyframe, (page.dataoffsets[index], page.databytecounts[index])
        if not all(place):
            return None
        last = self._last_strip
        if last and last[0] == place:
            return last[1]
        pixels = key.decode(self._bytes(*place), index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
        if not key.is_tiled:
            self._last_strip = (place, pixels)  # it may be the whole image
        return pixels

    def _bytes(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._tiff.filehandle.seek(offset)
            return self._tiff.filehandle.read(count)
