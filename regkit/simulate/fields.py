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

_SMALLEST_UM2 = 7.0  # an object that shows less than this between its neighbours is not counted


@dataclass(frozen=True, eq=False)
class SimulatedField:
    """A picture and its truth. Object i is i + 1 in `instances`; labels are 0 positive, 1 negative, 2 other."""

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
    is_he = stain == "h&e" if stain else positive_fraction is None and canvas.chance(0.27)
    if positive_fraction is None:
        positive_fraction = float(rng.choice([0, 1, rng.uniform(0, 0.3), rng.random()], p=[0.1, 0.06, 0.42, 0.42]))
    positive_fraction *= not is_he
    counterstain = canvas.between(0.22, 1.4) if is_he else canvas.between(0.065, 0.85 if canvas.chance(0.7) else 0.3)
    angle = rng.uniform(0, np.pi)

    tissue = np.ones_like(canvas.cover)
    if canvas.chance(0.35):
        shreds = canvas.between(0.02, 0.4) * canvas.noise(canvas.between(4, 14))
        tissue = ramp(canvas.rough_noise(canvas.between(25, 150)) + shreds, rng.uniform(-1.2, 1), 0.08)
    if canvas.chance(0.07):
        tissue = tissue * (1 - _paint_blot(canvas))
    paint_nuclei(canvas, tissue, counterstain, positive_fraction, angle)
    if canvas.chance(0.4 if is_he else 0.07):
        paint_blood(canvas, is_he)
    if canvas.chance(0.08):
        paint_pigment(canvas)
    paint_crumbs(
        canvas, tissue, counterstain, canvas.between(0.5, 3) if positive_fraction else 0, 1.3 if is_he else 2.1
    )
    _paint_stroma(canvas, tissue, counterstain, angle, is_he)
    return _with_truth(canvas, _photograph(canvas, is_he))


def _paint_blot(canvas: Canvas) -> Array:
    """Ink, a fold or a pool of chromogen: as dark as a nucleus, and far larger. Returns how much it hides."""
    rng = canvas.rng
    shape = canvas.noise(canvas.between(45, 150)) + canvas.between(0.01, 0.12) * canvas.noise(7)
    blot = ramp(shape, rng.uniform(-0.5, 1), canvas.between(0.02, 0.2))
    if canvas.chance(0.25):  # the black that some scanners pad with
        blot = np.zeros_like(blot)
        blot[: rng.integers(30, max(canvas.size_px, 31)), : rng.integers(30, max(canvas.size_px, 31))] = 1
    layer = (canvas.grey, canvas.grey, canvas.dab, canvas.haematoxylin)[rng.integers(4)]
    layer += canvas.between(0.8, 5) * blot * np.exp(canvas.between(0.02, 0.25) * canvas.rough_noise(6))
    return blot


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

    canvas.haematoxylin += counterstain * between(0.04, 0.25 if is_he else 0.36) * matter
    canvas.grey += between(0.003, 0.05) * matter
    if canvas.chance(0.4):  # nuclei above or below the plane of focus, and streaks of crushed chromatin
        ghosts = ramp(canvas.noise(between(2.5, 5)), 1.5, 1.5) if canvas.chance(0.6) else ramp(fibres, 2, 1)
        canvas.haematoxylin += counterstain * rng.uniform(0.1, 0.4) * ghosts * tissue
    if is_he:
        canvas.eosin += between(0.12, 0.75) * matter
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

    blue = colour((0.45, 0.78, 0.43), (0.7, 0.68, 0.25)) if is_he else colour((0.6, 0.72, 0.34), (0.85, 0.51, 0.08))
    brown = colour((0.2, 0.57, 0.8), (0.41, 0.56, 0.72))
    pink = (
        colour((0.07, 0.95, 0.25), (0.4, 0.85, 0.3))
        if canvas.chance(0.5)
        else colour((0.05, 0.85, 0.5), (0.25, 0.8, 0.55))
    )
    red = colour((0.05, 0.75, 0.65), (0.15, 0.8, 0.57)) if is_he else colour((0.5, 0.52, 0.7), (0.25, 0.45, 0.85))
    layers = cv2.merge([canvas.haematoxylin, canvas.dab, canvas.eosin, canvas.blood, canvas.grey])
    density = layers @ np.array([blue, brown, pink, red, (0.58, 0.58, 0.58)], np.float32)
    light = canvas.blurred(np.exp(-2.303 * density), between(0.12, 0.7))
    if canvas.chance(0.4):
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
    kept[1:] &= np.array(canvas.centred_inside, bool)  # so that fields side by side share no nucleus
    numbers = (np.cumsum(kept) * kept).astype(np.int16)
    centers = np.column_stack([x[kept], y[kept]]) / area[kept, None]
    labels = np.array(canvas.labels, np.uint8)[kept[1:]]
    return SimulatedField(rgb, canvas.mpp, centers, labels, numbers[canvas.instances])
