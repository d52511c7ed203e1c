"""What `Slide` needs from the reader of one file format."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError

MAX_DECODED_PIXELS = 250_000_000
"""The most that is decoded in one piece: a PNG, a JPEG, or one strip of a TIFF."""
MAX_PIXELS = 200 * 10**9
MAX_OVERVIEW_PIXELS = 25 * 10**9
"""In the smallest stored level, all of which is decoded to find the tissue."""


class Box(NamedTuple):
    """A rectangle in level-0 pixels."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Level:
    """One pyramid level: its size in its own pixels, and the level-0 pixels that each spans along x and y."""

    size: tuple[int, int]
    downsample_xy: tuple[float, float]

    @classmethod
    def covering(cls, size: tuple[int, int], full_size: tuple[int, int]) -> "Level":
        """A level that shows the same area as level 0."""
        return cls(size, (full_size[0] / size[0], full_size[1] / size[1]))


class Source(Protocol):
    """A reader. `read` may be called from several threads at once.

    `shortcuts` are further levels that the file does not store but that decode quickly. They are numbered on from
    the last of `levels`.
    """

    format: str
    levels: list[Level]
    shortcuts: list[Level]
    bounds: Box
    stated_mpp: float | None

    def read(self, level: int, x: int, y: int, width: int, height: int) -> Array:
        """RGB bytes of a window that lies inside `level`, in that level's pixels. Unscanned parts are white."""

    def close(self) -> None:
        """Release the file."""


class DamagedSlideError(RegkitError):
    """The file is of a known format, but some of it cannot be decoded."""


def damaged(path: Path, detail: object) -> DamagedSlideError:
    """The error for a file that is cut short or corrupt."""
    return DamagedSlideError(f"the image is truncated or damaged ({detail})", "Copy or export it again", path)


def check_decodable(path: Path, pixels: int) -> None:
    """Refuse to decode more than `MAX_DECODED_PIXELS` in one piece."""
    if pixels > MAX_DECODED_PIXELS:
        cause = f"holds {pixels / 1e6:,.0f} megapixels in one piece; the limit is {MAX_DECODED_PIXELS // 10**6}"
        raise RegkitError(cause, "Convert it to a tiled TIFF (vips tiffsave IN OUT.tiff --tile --pyramid)", path)


def check_extent(path: Path, levels: list[Level]) -> None:
    """Refuse a size that only a damaged header gives, or that would take hours to look over."""
    (width, height), least = levels[0].size, min(level.size[0] * level.size[1] for level in levels)
    if not 0 < width * height <= MAX_PIXELS:
        raise damaged(path, f"it claims {width:,} × {height:,} pixels; the limit is {MAX_PIXELS // 10**9} gigapixels")
    if least > MAX_OVERVIEW_PIXELS:
        cause = f"has {least / 1e9:.0f} gigapixels and no pyramid; the limit is {MAX_OVERVIEW_PIXELS // 10**9}"
        raise RegkitError(cause, "Add one (vips tiffsave IN OUT.tiff --tile --pyramid)", path)


def as_rgb(pixels: Array) -> Array:
    """(H, W, 1 to 4) samples of 8 or 16 bits as RGB bytes, with anything transparent laid on white."""
    if pixels.dtype.itemsize == 2:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.shape[2] in (2, 4):
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
        if alpha.min() < 255:
            pixels = (255 - ((255 - pixels).astype(np.uint16) * alpha + 127) // 255).astype(np.uint8)
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)
