"""Integrated Gradients of one number that a network makes of a bag, in as many steps as it takes to add up.

The attributions should sum to the output's change between the baseline and the bag. That holds for every stretch of
the path too, and two plain evaluations check a stretch. So the path is halved where the sum is most wrong, which is
where attention switches tiles or a maximum changes hands. One step is in memory at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from captum.attr import IntegratedGradients

from regkit.core.arrays import Array
from regkit.core.progress import Progress, no_progress

TOLERANCE = 0.02
"""Attributions whose sum is further than this share from the output's change are not to be trusted."""

_AIM = 0.005
_FIRST_CUTS = (0.0, 0.125, 0.375, 0.6875, 1.0)
_STEPS_A_STRETCH = 3
_MAX_STEPS = 900
_ROUNDING = 2e-6  # of an output that was computed in single precision


@dataclass(frozen=True, eq=False)
class Attribution:
    """Each tile's share of the change from `baseline_output` to `output`, found in `steps` gradients."""

    values: Array
    output: float
    baseline_output: float
    steps: int

    @property
    def difference(self) -> float:
        return self.output - self.baseline_output

    @property
    def gap(self) -> float:
        """How far the values' sum is from the difference, as a share of it. What rounding explains does not count."""
        wrong = abs(float(self.values.sum()) - self.difference)
        return wrong / max(abs(self.difference), _rounding(self.output, self.baseline_output) / TOLERANCE)


@dataclass(frozen=True, eq=False)
class _Stretch:
    start: float
    end: float
    values: Array
    error: float


def integrated_gradients(
    output: Callable[[torch.Tensor, torch.Tensor | None], torch.Tensor],
    features: torch.Tensor,
    baseline: torch.Tensor,
    *,
    attention_first: bool = False,
    progress: Progress = no_progress,
) -> Attribution:
    """Attribute one number to the tiles of (N, D) features, each of which starts as `baseline`, (D,).

    Args:
        output: Makes the number of the tiles, and of the tiles to take attention from if those are others.
        attention_first: Go in two legs. From -1 to 0 the tiles change for the attention alone, and from 0 to 1 for
            the rest. On the straight path, half-faded tiles of one kind compete for a saturated attention, and the
            lesser ones come out as evidence against what they show.
    """
    steps, start_bag = 0, baseline.expand_as(features)

    def bag(at: float, first_leg: bool) -> torch.Tensor:
        return torch.lerp(start_bag, features, at + first_leg)

    def along(tiles: torch.Tensor, first_leg: bool) -> torch.Tensor:
        return output(start_bag, tiles) if first_leg else output(tiles, features if attention_first else None)

    @cache
    def level(at: float) -> float:
        with torch.no_grad():
            return float(along(bag(at, at < 0), at < 0))

    def integrate(start: float, end: float) -> _Stretch:
        nonlocal steps
        first_leg = start < 0
        method = IntegratedGradients(lambda batch: along(batch[0], first_leg).reshape(1))
        ends = bag(end, first_leg)[None], bag(start, first_leg)[None]
        found = method.attribute(*ends, n_steps=_STEPS_A_STRETCH, internal_batch_size=1)
        values = found[0].detach().sum(dim=1).cpu().numpy().astype(np.float64)
        steps += _STEPS_A_STRETCH
        progress(steps, max(steps + _STEPS_A_STRETCH, _STEPS_A_STRETCH * len(cuts)))
        return _Stretch(start, end, values, float(values.sum()) - (level(end) - level(start)))

    cuts = (-1.0, *_FIRST_CUTS) if attention_first else _FIRST_CUTS
    stretches, before, after = [integrate(start, end) for start, end in pairwise(cuts)], level(cuts[0]), level(1.0)
    noise = _rounding(after, before)
    while steps < _MAX_STEPS:
        errors = np.array([each.error for each in stretches])
        moved = float(np.abs(sum(each.values for each in stretches)).sum())
        # Errors of opposite sign can cancel in the sum and still be in the tiles.
        adds_up = abs(errors.sum()) <= max(_AIM * abs(after - before), noise / 2)
        if (adds_up and np.abs(errors).sum() <= max(_AIM * moved, noise)) or not np.isfinite(errors).all():
            break
        worst = stretches.pop(int(np.abs(errors).argmax()))
        middle = (worst.start + worst.end) / 2
        stretches += [integrate(worst.start, middle), integrate(middle, worst.end)]
    return Attribution(np.sum([each.values for each in stretches], axis=0), after, before, steps)


def on_main_components(features: torch.Tensor, baseline: torch.Tensor, count: int) -> torch.Tensor:
    """The tiles as rebuilt from the `count` directions in which they differ most from the baseline.

    The path from the baseline stays within those directions, so a tile's attribution is the sum of its components'.
    """
    offsets = features - baseline
    axes = torch.linalg.eigh((offsets.T @ offsets).double()).eigenvectors[:, -count:].to(features.dtype)
    return baseline + offsets @ axes @ axes.T


def _rounding(*outputs: float) -> float:
    return _ROUNDING * max(1.0, *map(abs, outputs))
