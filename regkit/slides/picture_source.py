"""PNG and JPEG files, which have to be decoded whole."""

import threading
from pathlib import Path

import numpy as np
from PIL import Image, JpegImagePlugin, PngImagePlugin

from regkit.core.arrays import Array
from regkit.slides.source import Box, Level, as_rgb, check_decodable, damaged

_DECODE_ERRORS = (OSError, SyntaxError, ValueError)


class PictureSource:
    """Keeps one decoded level. A JPEG decodes straight to a half, a quarter or an eighth, which serve as levels."""

    def __init__(self, path: Path, format: str) -> None:
        self.format = format
        self.stated_mpp: float | None = None  # a picture's DPI describes paper, not tissue
        self._path = path
        self._decoded: dict[int, Image.Image] = {}
        self._lock = threading.Lock()
        try:
            with self._open() as image:
                width, height = image.size
        except _DECODE_ERRORS as error:
            raise damaged(path, error) from error
        steps = [step for step in (2, 4, 8) if format == "jpeg" and min(width, height) >= 256 * step]
        self.levels = [Level((-(-width // step), -(-height // step)), (step, step)) for step in (1, *steps)]
        self.shortcuts: list[Level] = []
        self.bounds = Box(0, 0, width, height)

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        with self._lock:
            if level not in self._decoded:
                self._decoded.clear()
                self._decoded[level] = self._decode(level)
            window = self._decoded[level].crop((x, y, x + width, y + height))
        if window.mode not in ("RGB", "RGBA", "L", "I;16") or window.has_transparency_data:
            window = window.convert("RGBA")
        return as_rgb(np.array(window).reshape(height, width, -1))

    def close(self) -> None:
        self._decoded.clear()

    def _open(self) -> Image.Image:
        return (JpegImagePlugin.JpegImageFile if self.format == "jpeg" else PngImagePlugin.PngImageFile)(self._path)

    def _decode(self, level: int) -> Image.Image:
        width, height = self.levels[level].size
        check_decodable(self._path, width * height)
        step = int(self.levels[level].downsample_xy[0])
        try:
            with self._open() as image:
                image.draft(None, (image.width // step, image.height // step))
                image.load()
        except _DECODE_ERRORS as error:
            raise damaged(self._path, error) from error
        return image
