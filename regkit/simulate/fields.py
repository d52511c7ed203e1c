"""High-power H-DAB and H&E fields with known nuclei.

Every field draws its own cells, stroma, stain colours and optics from ranges wider than one laboratory's, so that a
network which learns from them has to rely on what all nuclei share.
"""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from regkit.core.arrays import Array, Points
from regkit.simulate.fields_canvas import Canvas, ramp
from regkit.simulate.fields_cells import paint_blood, paint_crumbs, paint_nuclei, paint_pigment

Stain = Literal["h-dab", "h&e"]

_SMALLEST_UM2 = 7.0  # less than this of an object shows at the edge of the field, or between its neighbours


@dataclass(frozen=True, eq=False)
class SimulatedField:
    """A picture and its truth. Object i has the number i + 1 in `instances`; labels are 0 positive, 1 negative, 2 other."""

    rgb: Array
    mpp: float
    centers_xy: Points
    labels: Array
    instances: Array


def simulate_field(
    seed: int,
    *,
    size_px: int = 256,
    mpp: float = 0.5,
    stain: Stain | None = None,
    positive_fraction: float | None = None,
) -> SimulatedField:
    """One square field. What is not given is drawn at random.

    Args:
        positive_fraction: The chance that a nucleus is positive. H&E has none.
    """
    rng = np.random.default_rng(seed)
    canvas = Canvas(size_px, mpp, rng)
    is_he = stain == "h&e" if stain else positive_fraction is None and canvas.chance(0.25)
    if positive_fraction is None:
        positive_fraction = float(rng.choice([0, 1, rng.uniform(0, 0.3), rng.random()], p=[0.1, 0.06, 0.42, 0.42]))
    positive_fraction *= not is_he
    counterstain = canvas.between(0.35, 1.5) if is_he else canvas.between(0.075, 0.95)
    angle = rng.uniform(0, np.pi)

    tissue = np.ones_like(canvas.cover)
    if canvas.chance(0.35):
        tissue = ramp(canvas.rough_noise(canvas.between(25, 150)), rng.uniform(-1.2, 0.8), 0.08)
    paint_nuclei(canvas, tissue, counterstain, positive_fraction, angle)
    if canvas.chance(0.5 if is_he else 0.12):
        paint_blood(canvas, is_he)
    if canvas.chance(0.08):
        paint_pigment(canvas)
    paint_crumbs(canvas, tissue, counterstain, canvas.between(0.3, 2) if positive_fraction else 0)
    _paint_stroma(canvas, tissue, counterstain, angle, is_he)
    return _with_truth(canvas, _photograph(canvas, is_he))


def _paint_stroma(canvas: Canvas, tissue: Array, counterstain: float, angle: float, is_he: bool) -> None:
    """Cytoplasm, fibres, vacuoles, and the brown that is not in nuclei."""
    rng, between = canvas.rng, canvas.between
    near = canvas.blurred(canvas.cover, between(1.2, 3.5))
    cytoplasm = ramp(near + 0.05 * canvas.noise(3), 0.15, 0.25)
    fibres = canvas.fibres(between(0.6, 3), between(5, 30), angle)
    mottle = canvas.rough_noise(between(1.5, 9))
    matter = np.exp(between(0.05, 0.5) * fibres * ramp(canvas.noise(50), 0, 2) + between(0.08, 0.45) * mottle)
    matter *= np.exp(0.2 * canvas.noise(30)) * (1 + rng.uniform(-0.5, 1) * cytoplasm) * tissue
    if canvas.chance(0.6):
        gaps = fibres if canvas.chance(0.4) else canvas.rough_noise(between(2, 12))
        matter *= 1 - rng.uniform(0.6, 1) * ramp(gaps, rng.uniform(0, 1.5), between(0.2, 1))
    if canvas.chance(0.15):  # shrinkage leaves a clear halo, as in oligodendroglioma
        matter *= 1 - 0.8 * cytoplasm
    matter = matter * (1 - canvas.cover) + canvas.cover * rng.uniform(0.3, 1)

    canvas.haematoxylin += counterstain * between(0.04, 0.36) * matter
    canvas.grey += between(0.003, 0.05) * matter
    if canvas.chance(0.4):  # nuclei above or below the plane of focus, and streaks of crushed chromatin
        ghosts = ramp(canvas.noise(between(2.5, 5)), 1.5, 1.5) if canvas.chance(0.6) else ramp(fibres, 2, 1)
        canvas.haematoxylin += counterstain * rng.uniform(0.15, 0.5) * ghosts * tissue
    if is_he:
        canvas.eosin += between(0.12, 0.9) * matter
    elif canvas.chance(0.55):
        canvas.dab += between(0.008, 0.09) * matter
    elif canvas.chance(0.4):
        where = cytoplasm * ramp(canvas.noise(between(8, 40)), 0, 0.8) if canvas.chance(0.5) else matter.clip(0, 2)
        canvas.dab += between(0.08, 0.6) * where * np.exp(0.25 * canvas.noise(1.2)) * (1 - canvas.cover)
    if canvas.chance(0.15):  # dust
        canvas.grey += between(0.1, 1) * ramp(canvas.noise(between(0.8, 2)), 3.2, 0.5)


def _photograph(canvas: Canvas, is_he: bool) -> Array:
    """Colour the stains, then add what a lens, a sensor and JPEG do."""
    rng, between = canvas.rng, canvas.between

    def colour(one: tuple[float, ...], other: tuple[float, ...]) -> Array:
        vector = np.add(one, np.subtract(other, one) * rng.random()) + rng.normal(0, 0.03, 3)
        return vector.clip(0.01) / np.linalg.norm(vector)

    purple, sky_blue = (0.58, 0.74, 0.36), (0.85, 0.51, 0.08)
    blue = colour(purple, (0.7, 0.68, 0.25) if is_he else sky_blue)
    brown = colour((0.24, 0.54, 0.81), (0.44, 0.57, 0.69))
    pink = colour((0.07, 0.93, 0.36), (0.36, 0.88, 0.28))
    red = colour((0.08, 0.8, 0.6), (0.2, 0.8, 0.55)) if is_he else colour((0.5, 0.52, 0.7), (0.25, 0.5, 0.83))
    layers = cv2.merge([canvas.haematoxylin, canvas.dab, canvas.eosin, canvas.blood, canvas.grey])
    density = layers @ np.array([blue, brown, pink, red, (0.58, 0.58, 0.58)], np.float32)
    light = canvas.blurred(np.exp(-2.303 * density), between(0.15, 0.75))
    if canvas.chance(0.3):
        light += rng.uniform(0.3, 1.2) * (light - canvas.blurred(light, 0.6))
    flare = rng.uniform(-0.06, 0.03) if canvas.chance(0.6) else rng.uniform(0, 0.14)
    glass = rng.uniform(190, 255) * np.exp(rng.standard_normal(3) * between(0.005, 0.05))
    picture = (flare + (1 - flare) * light) * glass.clip(0, 258).astype(np.float32)
    picture += between(0.4, 4) * rng.standard_normal((*light.shape[:2], 1), dtype=np.float32)
    rgb = picture.clip(0, 255).round().astype(np.uint8)
    if canvas.chance(0.6):
        encoded = cv2.imencode(".jpg", rgb[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])[1]
        rgb = np.ascontiguousarray(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1])
    return rgb


def _with_truth(canvas: Canvas, rgb: Array) -> SimulatedField:
    rows, columns = np.nonzero(canvas.instances)
    owners, count = canvas.instances[rows, columns], len(canvas.labels) + 1
    area, x, y = (np.bincount(owners, weights, count) for weights in (None, columns + 0.5, rows + 0.5))
    kept = area * canvas.mpp**2 >= _SMALLEST_UM2
    numbers = (np.cumsum(kept) * kept).astype(np.int16)
    centers = np.column_stack([x[kept], y[kept]]) / area[kept, None]
    labels = np.array(canvas.labels, np.uint8)[kept[1:]]
    return SimulatedField(rgb, canvas.mpp, centers, labels, numbers[canvas.instances])
