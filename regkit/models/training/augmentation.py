"""Other views of a tile: turned, mirrored, and as another lab might have stained it."""

import cv2
import numpy as np

from regkit.core.arrays import Array

# Ruifrok and Johnston's haematoxylin, eosin and DAB, a column each. Jitter in this basis serves H&E and IHC alike.
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]]).T
_UNMIXING = np.linalg.inv(_STAINS)
_LOG_LIGHT = np.log(np.arange(256, dtype=np.float32).clip(1) / 255)


def augmented(rgb: Array, stain_jitter: float, rng: np.random.Generator) -> Array:
    """One of the eight turns and mirrors, with each stain's amount scaled by about `stain_jitter` (Tellez et al.)."""
    rgb = np.ascontiguousarray(np.rot90(rgb, int(rng.integers(4)))[:: rng.choice([-1, 1])])
    if not stain_jitter:
        return rgb
    gains = np.exp(rng.normal(0, stain_jitter) + rng.normal(0, stain_jitter / 2, 3))
    offsets = np.log(255) + _STAINS @ rng.normal(0, stain_jitter / 6, 3)
    light = cv2.transform(cv2.LUT(rgb, _LOG_LIGHT), np.column_stack([_STAINS * gains @ _UNMIXING, offsets]))
    return cv2.convertScaleAbs(cv2.exp(light))
