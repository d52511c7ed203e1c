"""The uncertainty of an AUC (DeLong et al. 1988), for two classes or as the mean of each class against the rest.

Rows of one patient are not independent. Given `patients`, their deviations are summed before they are squared.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from regkit.core.arrays import Array

_Z = 1.959963984540054


@dataclass(frozen=True, eq=False)
class Auc:
    """An AUC, or a difference of two, with how far each row moves it."""

    value: float
    deviations: Array

    def __sub__(self, other: "Auc") -> "Auc":
        """The two must be of the same rows."""
        return Auc(self.value - other.value, self.deviations - other.deviations)

    def error(self, patients: Array | None = None) -> float:
        return float(np.linalg.norm(self.deviations if patients is None else np.bincount(patients, self.deviations)))

    def interval(self, patients: Array | None = None, *, least: float = 0.0) -> list[float]:
        """Of 95%."""
        reach = _Z * self.error(patients)
        return [max(least, self.value - reach), min(1.0, self.value + reach)]

    def p_value(self, patients: Array | None = None) -> float | None:
        """Two-sided, that a difference is zero. None if there is a difference but no spread to judge it by."""
        if (error := self.error(patients)) < 1e-12:
            return None if abs(self.value) > 1e-12 else 1.0
        return float(2 * ndtr(-abs(self.value) / error))


def auc(scores: Array, positive: Array) -> Auc | None:
    """None unless there are rows of both kinds."""
    if positive.all() or not positive.any():
        return None
    deviations = np.zeros(len(scores))
    for own, sign in ((~positive, -1), (positive, 1)):
        others = np.sort(sign * scores[~own])
        beaten = sum(np.searchsorted(others, sign * scores[own], side) for side in ("left", "right")) / 2 / len(others)
        value, count = float(np.mean(beaten)), int(own.sum())
        deviations[own] = (beaten - value) / np.sqrt(count * max(count - 1, 1))
    return Auc(value, deviations)


def macro_auc(probabilities: Array, truth: Array) -> Auc | None:
    """The mean over the classes that are present."""
    found = [each for label, scores in enumerate(probabilities.T) if (each := auc(scores, truth == label))]
    if not found:
        return None
    return Auc(float(np.mean([each.value for each in found])), np.mean([each.deviations for each in found], axis=0))
