"""Batches of bags of like length, so that a step serves many slides and little of it is padding."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from regkit.core.arrays import Array
from regkit.weak.cohort_bags import CohortBags
from regkit.weak.layout import Layout, pad, stack
from regkit.weak.model import Ensemble
from regkit.weak.network import Aggregator
from regkit.weak.recipe import Recipe

_PADDED_TILES = 4096
_STEPS_SORTED_TOGETHER = 4


def steps(indices: Array, sizes: Array, batch: int, rng: np.random.Generator) -> list[Array]:
    """An epoch's steps of about `batch` bags. Lengths are sorted within a few steps only, so the steps still vary."""
    count = -(-len(indices) // batch)
    shuffled, found = np.array_split(rng.permutation(indices), count), []
    for start in range(0, count, _STEPS_SORTED_TOGETHER):
        together = shuffled[start : start + _STEPS_SORTED_TOGETHER]
        pool = np.concatenate(together)
        found += np.array_split(pool[sizes[pool].argsort(kind="stable")], len(together))
    return [found[place] for place in rng.permutation(count)]


def passes(indices: Array, sizes: Array) -> Iterator[Array]:
    """Some bags, in parts that each go through the network at once. A large bag goes alone."""
    indices = indices[(-sizes[indices]).argsort(kind="stable")]
    while len(indices):
        count = max(1, _PADDED_TILES // sizes[indices[0]])
        yield indices[:count]
        indices = indices[count:]


def whole_bags(bags: CohortBags, indices: Array, network: Aggregator | Ensemble) -> tuple[Tensor, Layout]:
    """One padded batch, on the network's device."""
    return _batch([bags.laid_out(index, network.needs) for index in indices.tolist()], network)


def training_bags(
    bags: CohortBags, indices: Array, network: Aggregator, recipe: Recipe, rng: np.random.Generator
) -> tuple[Tensor, Layout]:
    """The same, with some tiles left out. Holes would spoil a graph, so it keeps one stretch of tissue whole."""
    found = []
    for index in indices.tolist():
        features, layout = bags.laid_out(index, network.needs)
        if not network.needs.get("graph"):
            count = min(math.ceil(len(features) * (1 - recipe.tile_dropout)), recipe.max_tiles)
            found.append(_part(features, layout, torch.from_numpy(rng.permutation(len(features))[:count])))
        elif len(features) > recipe.max_tiles:
            coords = bags.read(index)[1]
            distances = rng.random(len(features))
            if coords is not None:
                distances = np.linalg.norm(coords - rng.choice(coords), axis=1)
            kept = distances.argsort()[: recipe.max_tiles]
            features = features[kept]
            found.append((features, network.layout(features, None if coords is None else coords[kept])))
        else:
            found.append((features, layout))
    return _batch(found, network)


def _part(features: Tensor, layout: Layout, kept: Tensor) -> tuple[Tensor, Layout]:
    layout = layout.map(lambda part: part.index_select(1, kept))
    if layout.groups is not None:
        layout = Layout(layout.mask, groups=layout.groups.unique(return_inverse=True)[1])
    return features.index_select(0, kept), layout


def _batch(bags: list[tuple[Tensor, Layout]], network: Aggregator | Ensemble) -> tuple[Tensor, Layout]:
    device = network.mean.device
    return pad([features for features, _ in bags]).to(device), stack([layout for _, layout in bags]).to(device)
