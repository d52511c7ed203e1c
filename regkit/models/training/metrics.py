"""How well logits fit their labels. "Balanced" figures give every class that is present the same weight."""

from dataclasses import dataclass

import numpy as np

from regkit.core.arrays import Array
from regkit.models.inference import softmax


@dataclass(frozen=True)
class Epoch:
    """One point of the training curves. `stage` is "head", or "all" when the whole network learns."""

    stage: str
    training_loss: float
    validation_loss: float
    validation_accuracy: float


def balanced_loss(logits: Array, labels: Array) -> float:
    """Cross-entropy."""
    return _balanced_mean(-np.log(softmax(logits)[np.arange(len(labels)), labels].clip(1e-9)), labels)


def balanced_accuracy(logits: Array, labels: Array) -> float:
    """The mean of the classes' recalls."""
    return _balanced_mean(logits.argmax(axis=1) == labels, labels)


def confusion(logits: Array, labels: Array) -> Array:
    """Counts, with a row for each true class and a column for each call."""
    count = logits.shape[1]
    return np.bincount(labels * count + logits.argmax(axis=1), minlength=count**2).reshape(count, count)


def _balanced_mean(values: Array, labels: Array) -> float:
    return float(np.average(values, weights=1 / np.bincount(labels)[labels]))
