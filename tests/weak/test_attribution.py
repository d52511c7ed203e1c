"""Integrated Gradients, on functions whose answer is known and on every aggregator."""

import numpy as np
import pytest
import torch
from captum.attr import IntegratedGradients

from regkit.simulate.bags import planted_bag
from regkit.weak.aggregators import new_aggregator
from regkit.weak.attribution import integrated_gradients, on_main_components
from regkit.weak.recipe import AGGREGATORS, Recipe

TILES = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
START = torch.full((6,), 0.1)


@pytest.mark.parametrize("attention_first", [False, True])
def test_a_sum_over_tiles_gives_each_its_own_change(attention_first):
    def output(tiles, guide):
        return tiles.sin().sum() + 2 * (tiles if guide is None else guide).sum()

    found = integrated_gradients(output, TILES, START, attention_first=attention_first)
    np.testing.assert_allclose(found.values, (TILES.sin() - START.sin() + 2 * (TILES - START)).sum(1), atol=1e-4)


def test_a_sharp_switch_is_refined_until_it_adds_up():
    def output(tiles, _=None):
        return (800 * (tiles[:, 0].max() - 0.7)).sigmoid()

    plain = IntegratedGradients(lambda bags: torch.stack(list(map(output, bags))))
    assert abs(plain.attribute(TILES[None], START.expand(1, 40, 6)).sum() - 1) > 0.5
    found = integrated_gradients(output, TILES, START)
    assert found.gap < 0.005 and found.values[TILES[:, 0].argmax()] == pytest.approx(1, abs=0.005)


def test_a_jump_that_no_gradient_shows_is_reported():
    found = integrated_gradients(lambda tiles, _: tiles[0, 0] / 100 + (tiles.max() > 1), TILES, START)
    assert found.gap > 0.9


def test_no_change_is_no_gap():
    found = integrated_gradients(lambda tiles, _: tiles.sum(), START.expand(3, 6), START)
    assert (found.gap, found.values.tolist()) == (0, [0, 0, 0])


def test_input_pca_keeps_the_main_directions():
    offsets = TILES * torch.tensor([50, 20, 0.01, 0.01, 0.01, 0.01])
    rebuilt = on_main_components(START + offsets, START, 2) - START
    assert torch.linalg.matrix_rank(rebuilt, atol=1e-3) == 2 and (rebuilt - offsets).abs().max() < 0.05


@pytest.mark.parametrize(
    ("name", "n_tiles"), [(name, 30) for name in AGGREGATORS] + [("vit-wsi", 1), ("vit-wsi", 1100)]
)
def test_attributions_add_up_to_the_plain_networks_difference(name, n_tiles):
    torch.manual_seed(0)
    network, bag = (
        new_aggregator(Recipe(name, width=16), 32, 2).eval().requires_grad_(False),
        planted_bag(1, 0, n_tiles=n_tiles),
    )
    for weights in network.parameters():
        weights += 0.3 * torch.randn_like(weights)  # sharper than at the start, and with positions that count
    features = torch.from_numpy(bag.features)
    layout = network.layout(features, bag.coords_xy)

    def output(tiles, guide=None):
        return network(tiles[None], layout, guide=None if guide is None else guide[None]).logits[0].diff()[0]

    difference = float(output(features) - output(network.mean.expand_as(features)))
    for attention_first in (name not in ("mean", "max"), False)[: 1 if n_tiles > 1000 else 2]:
        found = integrated_gradients(output, features, network.mean, attention_first=attention_first)
        assert found.values.sum() == pytest.approx(difference, rel=0.02)
