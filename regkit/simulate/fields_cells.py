"""The nuclei of a simulated field, and the blood and pigment that can be taken for them."""

import math
from dataclasses import dataclass

import numpy as np

from regkit.core.arrays import Array
from regkit.simulate.fields_canvas import Canvas, ramp

POSITIVE, NEGATIVE, OTHER = range(3)


@dataclass(frozen=True)
class Population:
    """One kind of cell. `hollow` is how much paler than its rim a nucleus is, `grain` how coarse its chromatin."""

    count: int
    radius_um: float
    spread: float
    aspect: float
    irregularity: float
    haematoxylin: float
    hollow: float
    grain: float
    nucleoli: float
    positive_fraction: float


def paint_nuclei(canvas: Canvas, tissue: Array, counterstain: float, positive_fraction: float, angle: float) -> None:
    """Nests or sheets of tumour cells, with lymphocytes and spindle cells among them."""
    rng, painter = canvas.rng, _Painter(canvas, counterstain)
    for population in _populations(canvas, counterstain, positive_fraction):
        nests = ramp(canvas.noise(canvas.between(20, 70)), rng.uniform(-1.8, 0.6), 0.6) + 0.04
        room = tissue * nests
        disorder = canvas.between(0.15, 3)
        for x, y in rng.uniform(-4, canvas.size_um + 4, (population.count, 2)).tolist():
            row, column = (min(max(int(at / canvas.mpp), 0), canvas.size_px - 1) for at in (y, x))
            if rng.random() < room[row, column] and not canvas.instances[row, column]:
                painter.paint(population, x, y, angle + disorder * rng.standard_normal())


def paint_blood(canvas: Canvas, is_he: bool) -> None:
    """Red cells in a few pools: red in H&E; in IHC pale, or tan from their own peroxidase."""
    rng = canvas.rng
    strength = canvas.between(0.7, 1.6) if is_he else canvas.between(0.06, 0.3)
    for pool in rng.uniform(0, canvas.size_um, (rng.integers(1, 4), 2)):
        count = int(canvas.between(2, 40) if is_he else canvas.between(20, 60))
        for x, y in (pool + rng.standard_normal((count, 2)) * (2.2 if is_he else 1.3) * math.sqrt(count)).tolist():
            window, level = canvas.blob(x, y, rng.uniform(2, 2.9), canvas.between(1, 1.8), rng.uniform(0, 7), 0.06)
            inside = level < 1
            if inside.any() and (canvas.instances[window][inside] > 0).mean() < 0.2:
                pallor = 1 - rng.uniform(0.1, 0.7) * ramp(-level, -0.45, 0.5)
                canvas.blood[window] += strength * rng.uniform(0.8, 1.2) * ramp(-level, -1, 0.2) * pallor
                canvas.add_object(window, inside, OTHER, x, y)


def paint_pigment(canvas: Canvas) -> None:
    """Loose heaps of sharp granules: golden haemosiderin or black carbon."""
    rng = canvas.rng
    layers = (canvas.grey,) if canvas.chance(0.4) else (canvas.dab, canvas.blood)
    granules = ramp(canvas.noise(rng.uniform(0.7, 1.3)), rng.uniform(0.3, 0.8), 0.4)
    for x, y in rng.uniform(0, canvas.size_um, (rng.integers(1, 6), 2)).tolist():
        window, level = canvas.blob(x, y, rng.uniform(3, 6), canvas.between(1, 2.5), rng.uniform(0, 7), 0.25)
        if (level < 1).any() and not canvas.instances[window][level < 1].any():
            for layer in layers:
                layer[window] += canvas.between(0.8, 2) / len(layers) * granules[window] * ramp(-level, -1, 0.5)
            canvas.add_object(window, level < 1, OTHER, x, y)


def paint_crumbs(canvas: Canvas, tissue: Array, counterstain: float, dab: float, largest_um: float) -> None:
    """Slivers and grazing cuts of nuclei, too small for anyone to count."""
    rng = canvas.rng
    for x, y in rng.uniform(0, canvas.size_um, (int(canvas.between(1, 90) * (canvas.size_um / 128) ** 2), 2)).tolist():
        window, level = canvas.blob(
            x, y, largest_um * canvas.between(0.3, 1), canvas.between(1, 5), rng.uniform(0, 7), 0.2
        )
        layer, strength = (canvas.dab, dab) if dab and canvas.chance(0.5) else (canvas.haematoxylin, counterstain)
        layer[window] += strength * canvas.between(0.3, 1.2) * ramp(-level, -1, 0.6) * tissue[window]


def _populations(canvas: Canvas, counterstain: float, positive_fraction: float) -> list[Population]:
    rng, between = canvas.rng, canvas.between
    area = canvas.size_um**2
    radius = between(2.8, 6.8)
    bystanders = positive_fraction if positive_fraction == 1 or canvas.chance(0.4) else positive_fraction / 5
    tumour = Population(
        count=int(between(0.08, 2.2) * area / (math.pi * radius**2)),
        radius_um=radius,
        spread=rng.uniform(0.08, 0.27),
        aspect=between(1.25, 2.6) if canvas.chance(0.9) else between(3, 6),
        irregularity=between(0.03, 0.2),
        haematoxylin=counterstain,
        hollow=rng.uniform(0, 0.75) * min(radius / 4.5, 1),
        grain=between(0.06, 0.5),
        nucleoli=rng.uniform(0, 1) * (radius > 3.3),
        positive_fraction=positive_fraction,
    )
    small, spindle = (int(between(2e-4, most) * area * canvas.chance(0.55)) for most in (1.2e-2, 3e-3))
    return [
        tumour,
        Population(small, rng.uniform(2.3, 3), 0.1, 1.35, 0.07, counterstain * 1.5, 0.1, 0.15, 0, bystanders),
        Population(spindle, rng.uniform(2.3, 3.6), 0.15, 5.5, 0.12, counterstain * 1.2, 0.1, 0.15, 0, bystanders),
    ]


class _Painter:
    """Draws nuclei with the staining habits of one field."""

    def __init__(self, canvas: Canvas, counterstain: float) -> None:
        rng, between = canvas.rng, canvas.between
        self.canvas = canvas
        self.darkest = max(1.0, 1.5 * counterstain)
        self.chromatin = 0.8 * canvas.noise(between(0.6, 1.3)) + 0.6 * canvas.noise(between(1.5, 3))
        self.speckle = 0.7 * canvas.noise(between(0.6, 1.4)) + 0.7 * canvas.noise(between(1.5, 3.5))
        self.fray = canvas.noise(between(1, 3)) * between(0.05, 0.7)
        self.overlap = rng.uniform(0.02, 0.25)
        self.edge_um = between(0.4, 1.3)
        self.variation = rng.uniform(0.1, 0.45)
        self.strongest_dab = between(0.4, 2) if canvas.chance(0.6) else between(2, 5)
        self.weak_share = rng.uniform(0, 0.6)
        self.hazy_share = rng.uniform(0, 0.6) * canvas.chance(0.3 + self.strongest_dab / 4)
        self.dab_grain = between(0.12, 0.8)
        self.bleed = between(0.01, 0.15)

    def paint(self, kind: Population, x_um: float, y_um: float, angle: float) -> None:
        canvas, rng = self.canvas, self.canvas.rng
        radius = min(max(kind.radius_um * math.exp(kind.spread * rng.standard_normal()), 2.1), 11)
        aspect = kind.aspect ** rng.uniform(0.5 if kind.aspect > 3 else 0.05, 1.15)
        window, level = canvas.blob(x_um, y_um, radius, aspect, angle, kind.irregularity * rng.uniform(0.5, 1.4))
        depth = (1 - level) * (radius / aspect**0.3) + self.fray[window]  # µm inside the outline, roughly
        inside = depth > 0
        if not inside.any() or (canvas.instances[window][inside] > 0).mean() > self.overlap:
            return
        edge = self.edge_um * (rng.uniform(1.5, 3) if canvas.chance(0.15) else 1)
        body = ramp(depth, 0, edge)
        if canvas.chance(0.6):  # moulded against its neighbours rather than lying over them
            body *= 1 - canvas.cover[window]
        slope = rng.standard_normal(2) * 0.16 / radius * canvas.mpp
        rows, columns = (np.arange(side, dtype=np.float32) - side / 2 for side in level.shape)
        shade = np.exp(rows[:, None] * float(slope[0]) + columns * float(slope[1]))
        core = ramp(depth, rng.uniform(0.8, 1.8), 1.4)
        spots = self._nucleoli(level, radius) if canvas.chance(kind.nucleoli) else 0

        texture = (1 - min(kind.hollow * rng.uniform(0.5, 1.3), 0.85) * core) * (1 + 0.5 * kind.hollow)
        texture = texture * np.exp(kind.grain * self.chromatin[window]) + spots
        blue = kind.haematoxylin * math.exp(self.variation * min(max(rng.standard_normal(), -1.6), 2))
        blue = min(blue, self.darkest)
        positive = canvas.chance(kind.positive_fraction)
        blue *= rng.uniform(0.05, 1) if positive else 1
        dab = self._dab_density(positive, blue) if kind.positive_fraction else 0.0
        if dab:
            brown = np.exp(self.dab_grain * rng.uniform(0.5, 1.4) * self.speckle[window]) + 1.5 * spots
            brown = brown * (1 - rng.uniform(-0.3, 0.3 + 0.5 * kind.hollow) * core) * shade
            brown *= dab / brown[inside].mean()
            canvas.dab[window] += body * brown + dab * self.bleed * ramp(depth, -0.3, 2.4) * (1 - body)
            if not positive:  # a chromogen that ends in black looks grey where it is thin
                canvas.grey[window] += body * brown * (rng.uniform(0, 0.08) * self.strongest_dab)
            blue += dab * rng.uniform(0, 0.7) if dab > 1.5 and canvas.chance(0.2) else 0  # so dense that it is black
        canvas.haematoxylin[window] += blue * body * texture * shade
        np.maximum(canvas.cover[window], body, out=canvas.cover[window])
        canvas.add_object(window, inside, POSITIVE if positive else NEGATIVE, x_um, y_um)

    def _dab_density(self, positive: bool, blue: float) -> float:
        """Observers call a grey nucleus negative, and want more brown on a slide that stains darkly."""
        canvas = self.canvas
        threshold = 0.03 + 0.115 * self.strongest_dab + 0.7 * min(blue, 0.25)
        if not positive:
            return threshold * canvas.rng.uniform(0.05, 0.95) * canvas.chance(self.hazy_share)
        if canvas.chance(self.weak_share):
            return threshold * canvas.between(1.05, 2.5)
        return max(self.strongest_dab * canvas.between(0.45, 1), 1.5 * threshold)

    def _nucleoli(self, level: Array, radius_um: float) -> Array:
        canvas, rng = self.canvas, self.canvas.rng
        rows, columns = (np.arange(side, dtype=np.float32) for side in level.shape)
        spots = np.zeros_like(level)
        center = np.unravel_index(level.argmin(), level.shape)
        for row, column in (
            center + rng.standard_normal((rng.integers(1, 4), 2)) * radius_um / 3 / canvas.mpp
        ).tolist():
            distance = np.hypot(rows[:, None] - row, columns - column) * canvas.mpp
            spots += rng.uniform(0.4, 1.5) * ramp(-distance, -rng.uniform(0.1, 0.25) * radius_um, 0.7)
        return spots
