"""How RGB bytes become a network's input. It is stored with the weights, and never assumed."""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError

_EXAMPLE = 'such as {"channel_order": "RGB", "layout": "NCHW", "divide_by": 255}'


@dataclass(frozen=True)
class Preprocessing:
    """Channels are put in order, then each value becomes (byte / `divide_by` - `mean`) / `std`."""

    channel_order: str
    layout: str
    divide_by: float
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Preprocessing":
        """Check what a `model.json` states. A misspelt key is refused, because it would silently change the answer."""
        known = [each.name for each in fields(cls)]
        for name in content.keys() - known:
            raise RegkitError(f'"preprocessing" has no setting {name!r}', f"Use {', '.join(known)}")
        stated: dict[str, Any] = {"mean": cls.mean, "std": cls.std} | content
        checks = {
            "channel_order": (stated.get("channel_order") in ("RGB", "BGR"), '"RGB" or "BGR"'),
            "layout": (stated.get("layout") in ("NCHW", "NHWC"), '"NCHW" or "NHWC"'),
            "divide_by": (_are_numbers([stated.get("divide_by")], 1, above=0), "a number above 0"),
            "mean": (_are_numbers(stated["mean"], 3), "three numbers"),
            "std": (_are_numbers(stated["std"], 3, above=0), "three numbers above 0"),
        }
        for name, (sound, wanted) in checks.items():
            if not sound:
                raise RegkitError(f'"preprocessing" must give "{name}" as {wanted}', f"State it, {_EXAMPLE}")
        stated |= {"mean": tuple(stated["mean"]), "std": tuple(stated["std"])}
        return cls(**stated)

    def apply(self, rgb: Array) -> Array:
        """Float32 input from (N, height, width, 3) bytes."""
        count, height, width, _ = rgb.shape
        planar = self.layout == "NCHW"
        result = np.empty((count, 3, height, width) if planar else rgb.shape, np.float32)
        for index, (name, mean, std) in enumerate(zip(self.channel_order, self.mean, self.std, strict=True)):
            plane = result[:, index] if planar else result[..., index]
            np.multiply(rgb[..., "RGB".index(name)], np.float32(1 / (self.divide_by * std)), out=plane)
            plane -= np.float32(mean / std)
        return result


def _are_numbers(values: Any, count: int, above: float = -math.inf) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) == count
    return is_list and all(type(value) in (int, float) and above < value < math.inf for value in values)
