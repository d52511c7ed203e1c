from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from regkit import Slide
from regkit.core.grid import TileGrid
from regkit.models.inference import Outputs, softmax
from regkit.models.rechecking import classify_tiles


class Colours:
    """Its logits are a tile's colour, with noise like rounding's."""

    batch_size, workers = 16, 1

    def __init__(self, noise):
        self.noise, self.precision, self.seen = noise, "int8" if noise else "fp32", 0

    def __call__(self, rgb):
        noise = np.random.default_rng(self.seen).normal(0, self.noise, (len(rgb), 3))
        self.seen += len(rgb)
        return Outputs(rgb[:, 0, 0] / 25 + noise, np.zeros((len(rgb), 0)))


@pytest.mark.parametrize(("noise", "most_rechecked"), [(0.05, 0.1), (0.5, 0.8)])
def test_close_calls_are_made_again_in_fp32(tmp_path, noise, most_rechecked):
    rgb = np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)
    Image.fromarray(rgb).save(tmp_path / "tiles.png")
    networks = {False: Colours(noise), True: Colours(0)}
    classifier = SimpleNamespace(network=lambda exact: networks[exact], is_lesion_class=np.array([True, False, False]))
    with Slide(tmp_path / "tiles.png") as slide:
        outputs, _ = classify_tiles(classifier, slide, TileGrid.covering(slide.bounds, 1, 1))
    found, true = softmax(outputs.logits), softmax(rgb.reshape(-1, 3) / 25)
    assert np.mean((found.argmax(axis=1) == true.argmax(axis=1)) & ((found >= 0.85) == (true >= 0.85))[:, 0]) >= 0.995
    assert networks[True].seen < most_rechecked * 1600
