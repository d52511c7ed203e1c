"""SVS, OME-TIFF and plain TIFF, by decoding the stored tiles or strips directly."""

import struct
import threading
from collections import OrderedDict
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.slides.jpeg_tiles import SHRINKS, decode_jpeg_tile, has_jpeg_tiles
from regkit.slides.source import Box, Level, as_rgb, check_decodable, damaged
from regkit.slides.tiff_metadata import is_fluorescence, stated_mpp

# tifffile and its codecs report a malformed file with any of these.
TIFF_ERRORS = (ValueError, RuntimeError, LookupError, TypeError, ArithmeticError, SyntaxError, OSError, struct.error)

_CACHE_BYTES = 64 << 20
_HUGE_PIXELS = 8_000_000
_JPEG_CODECS, _END = (7, 33003, 33004, 33005, 34712), b"\xff\xd9"  # JPEG and JPEG 2000 close with the same marker
_PLAIN_CODECS = (1, 5, 8, 32773, 32946, 50000)  # none, LZW, Deflate, PackBits and Zstandard know nothing of colour


class TiffSource:
    """Reads the largest image in the file, so never a label or a macro photograph."""

    def __init__(self, path: Path, tiff: tifffile.TiffFile) -> None:
        self._path, self._tiff = path, tiff
        self._lock, self._huge_lock = threading.Lock(), threading.Lock()
        self._cache = _TileCache()
        self._check_directory()
        series = max(tiff.series, key=lambda each: each.keyframe.imagewidth * each.keyframe.imagelength)
        self._check_brightfield(series)
        self._planes = [self._pages_of(level) for level in series.levels]
        sizes = [(level.keyframe.imagewidth, level.keyframe.imagelength) for level in series.levels]
        self.format = "aperio" if tiff.is_svs else "ome-tiff" if tiff.is_ome else "tiff"
        self.levels = [Level.covering(size, sizes[0]) for size in sizes]
        self.shortcuts: list[Level] = []
        self._stored_and_shrink = [(index, 1) for index in range(len(sizes))]
        self._add_shortcuts()
        self.bounds = Box(0, 0, *sizes[0])
        self.stated_mpp = stated_mpp(tiff, series)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        level, shrink = self._stored_and_shrink[level]
        try:
            planes = [self._read_plane(level, *plane, shrink, x, y, width, height) for plane in self._planes[level]]
        except TIFF_ERRORS as error:
            raise damaged(self._path, f"near x={x * shrink}, y={y * shrink} of level {level}: {error}") from error
        pixels = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        key = self._planes[level][0][0].keyframe
        if key.photometric == tifffile.PHOTOMETRIC.YCBCR and key.compression in _PLAIN_CODECS:
            pixels = cv2.cvtColor(as_rgb(pixels)[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
        elif key.photometric == tifffile.PHOTOMETRIC.PALETTE:
            pixels = key.colormap.T[pixels[..., 0]]
        elif key.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pixels = ~pixels
        return as_rgb(pixels)

    def close(self) -> None:
        self._tiff.close()
        self._cache = _TileCache()

    def _add_shortcuts(self) -> None:
        """Halves, quarters and eighths of each JPEG level, short of the next level that is stored."""
        for index, level in enumerate(self.levels):
            (width, height), (across, down) = level.size, level.downsample_xy
            next_width = self.levels[index + 1].size[0] if index + 1 < len(self.levels) else 0
            for shrink in SHRINKS if has_jpeg_tiles(self._planes[index][0][0].keyframe) else ():
                if width / shrink > 1.2 * next_width and min(width, height) >= 8 * shrink:
                    size = (-(-width // shrink), -(-height // shrink))
                    self.shortcuts.append(Level(size, (across * shrink, down * shrink)))
                    self._stored_and_shrink.append((index, shrink))

    def _check_directory(self) -> None:
        """tifffile stops quietly at a page or a tag that lies beyond the end of the file."""
        if not len(self._tiff.pages):
            raise damaged(self._path, "its table of contents is missing")
        layout = self._tiff.tiff
        # An interrupted download can have its full length, with zeros for what never came.
        is_blank = not any(self._bytes(self._tiff.pages[-1].offset, layout.tagnosize))
        if is_blank or any(self._bytes(self._tiff.pages.next_page_offset or 0, layout.offsetsize)):
            raise damaged(self._path, "some of its pages are missing")
        first = self._tiff.pages.first
        (tag_count,) = struct.unpack(layout.tagnoformat, self._bytes(first.offset, layout.tagnosize))
        if tag_count > len(first.tags) and not first.description:  # OME-XML is written last
            raise damaged(self._path, "some of its metadata is missing")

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
            if page is None or page.parent is not self._tiff:
                raise RegkitError("is one part of a set of OME files", "Export the image as a single file", self._path)
            if (np.add(page.dataoffsets, page.databytecounts, dtype=np.int64) > self._tiff.filehandle.size).any():
                raise damaged(self._path, "the file ends before its pixels do")
        _ = key.decode  # built here because building it is not thread-safe
        return [(page, plane) for page in pages for plane in range(key.shaped[0])]

    def _read_plane(
        self, level: int, page: Any, plane: int, shrink: int, x: int, y: int, width: int, height: int
    ) -> Array:
        key = page.keyframe
        if key.is_memmappable and not key.is_tiled:
            stored = np.memmap(self._path, self._tiff.byteorder + key.dtype.char, "r", page.dataoffsets[0], key.shaped)
            return np.array(stored[plane, 0, y : y + height, x : x + width], dtype=key.dtype)
        tile_width, tile_height = (
            (key.tilewidth, key.tilelength) if key.is_tiled else (key.imagewidth, key.rowsperstrip)
        )
        check_decodable(self._path, tile_width * tile_height)
        # Threads would each decode their own copy of a strip that holds much of the image.
        in_turn = self._huge_lock if tile_width * tile_height > _HUGE_PIXELS else nullcontext()
        across, down = -(-key.imagewidth // tile_width), -(-key.imagelength // tile_height)
        tile_width, tile_height = tile_width // shrink, tile_height // shrink
        window = np.empty((height, width, key.shaped[-1]), key.dtype)
        # Small windows come with neighbours that share their tiles. One strip may be the whole image.
        keep = window.nbytes < _CACHE_BYTES // 5 or not key.is_tiled
        for row in range(y // tile_height, (y + height - 1) // tile_height + 1):
            top, bottom = max(y, row * tile_height), min(y + height, (row + 1) * tile_height)
            for column in range(x // tile_width, (x + width - 1) // tile_width + 1):
                left, right = max(x, column * tile_width), min(x + width, (column + 1) * tile_width)
                with in_turn:
                    tile = self._segment(page, (plane * down + row) * across + column, shrink, keep)
                target = window[top - y : bottom - y, left - x : right - x]
                if tile is None:
                    target[:] = self._unstored(level, shrink, Box(left, top, right - left, bottom - top))
                else:
                    target[:] = tile[top % tile_height :, left % tile_width :][: bottom - top, : right - left]
        return window

    def _unstored(self, level: int, shrink: int, box: Box) -> Array | int:
        """White; but Aperio scanners sometimes lose a tile of a reduced level, and then the level before shows it."""
        page = self._planes[max(level - 1, 0)][0][0]
        key, white = page.keyframe, np.iinfo(page.keyframe.dtype).max
        if not (level and self.format == "aperio" and key.is_tiled and key.shaped[-1] == 3 and white == 255):
            return white
        finer = self.levels[level - 1]
        scale = shrink * np.divide(finer.size, self.levels[level].size)
        x, y = np.minimum(scale * box[:2], np.subtract(finer.size, 1)).astype(int).tolist()
        right, bottom = np.minimum(np.ceil(scale * np.add(box[:2], box[2:])), finer.size).astype(int).tolist()
        across, columns = -(-key.imagewidth // key.tilewidth), range(x // key.tilewidth, -(-right // key.tilewidth))
        rows = range(y // key.tilelength, -(-bottom // key.tilelength))
        if not any(page.databytecounts[row * across + column] for row in rows for column in columns):
            return white
        return cv2.resize(self.read(level - 1, x, y, right - x, bottom - y), box[2:], interpolation=cv2.INTER_AREA)

    def _segment(self, page: Any, index: int, shrink: int, keep: bool) -> Array | None:
        """One decoded tile or strip; None where the scanner stored nothing."""
        key, place = page.keyframe, (page.dataoffsets[index], page.databytecounts[index])
        if not all(place):
            return None
        name = (key.offset, index, *place, shrink)
        pixels = self._cache.get(name)
        if pixels is None:
            data = self._bytes(*place)
            if key.compression in _JPEG_CODECS and data.endswith(bytes(32)) and not data.rstrip(b"\0").endswith(_END):
                raise ValueError("a tile ends in zeros")
            if has_jpeg_tiles(key):
                pixels = decode_jpeg_tile(page, data, index, shrink)
            else:
                pixels = key.decode(data, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0][0]
            if keep:
                self._cache.put(name, pixels)
        return pixels

    def _bytes(self, offset: int, count: int) -> bytes:
        with self._lock:
            self._tiff.filehandle.seek(offset)
            return self._tiff.filehandle.read(count)


class _TileCache:
    """The tiles used last, up to `_CACHE_BYTES`, and always the very last."""

    def __init__(self) -> None:
        self._tiles: OrderedDict[tuple[int, ...], Array] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, name: tuple[int, ...]) -> Array | None:
        with self._lock:
            if name in self._tiles:
                self._tiles.move_to_end(name)
            return self._tiles.get(name)

    def put(self, name: tuple[int, ...], pixels: Array) -> None:
        with self._lock:
            if self._tiles.setdefault(name, pixels) is pixels:
                self._bytes += pixels.nbytes
            while self._bytes > _CACHE_BYTES and len(self._tiles) > 1:
                self._bytes -= self._tiles.popitem(last=False)[1].nbytes
