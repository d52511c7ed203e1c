import json

import numpy as np
import pytest

from regkit import RegkitError
from regkit.models.encoder_cache import invented_tiles
from regkit.stains.adaptation import METHODS, Adaptation

TILES = invented_tiles(128)


def rescanned(rgb):
    return (255 * (rgb / 255) ** np.array([1.3, 1.0, 0.8]) * (0.96, 0.93, 0.95)).round().astype(np.uint8)


def test_histogram_matching_undoes_a_scanners_curves():
    shifted = [rescanned(rgb) for rgb in TILES]
    recolour = Adaptation.to("histogram", TILES).fitted(lambda: shifted)
    before, after = (np.abs(np.int16(each) - TILES).mean() for each in (shifted, [recolour(rgb) for rgb in shifted]))
    assert before > 12 and after < 2


def test_histogram_matching_leaves_glass_unstained_on_a_slide_with_more_of_it():
    gappy = [*TILES, *[np.full_like(TILES[0], 245)] * 12]
    recolour = Adaptation.to("histogram", TILES).fitted(lambda: gappy)
    assert np.abs(np.int16([recolour(rgb) for rgb in gappy]) - gappy).mean() < 1.5


def test_glass_becomes_the_references_even_if_the_stain_is_brighter_in_one_channel():
    sparse = np.full((128, 128, 3), (232, 228, 226), np.uint8)
    sparse[:24] = np.random.default_rng(0).integers((238, 150, 190), (252, 200, 220), (24, 128, 3))
    recolour = Adaptation.to("histogram", TILES).fitted(lambda: [sparse])
    assert recolour(sparse)[-1, -1].tolist() == pytest.approx([245] * 3, abs=4)


def test_fourier_adaptation_is_the_papers_swap_of_low_amplitudes():
    source, reference = (rgb // 2 + 60 for rgb in invented_tiles(224)[1:3])
    own, other = (np.fft.fft2(each, axes=(0, 1)) for each in (source, reference))
    low = np.ix_(*[np.arange(-2, 3)] * 2)
    own[low] = np.abs(other[low]) * np.exp(1j * np.angle(own[low]))
    adapted = Adaptation.to("fourier", [reference]).fitted(list)(source)
    assert np.abs(adapted - np.fft.ifft2(own, axes=(0, 1)).real.clip(0, 255)).max() < 0.6


@pytest.mark.parametrize("method", METHODS)
def test_an_adaptation_is_stored_whole_and_copes_with_flat_tiles(method):
    made = Adaptation.to(method, TILES)
    stored = Adaptation.from_json(json.loads(json.dumps(made.to_json())))
    assert (stored.values == made.values).all()
    for grey in (0, 128, 255):
        flat = np.full_like(TILES[0], grey)
        assert np.ptp(stored.fitted(lambda flat=flat: [flat])(flat), axis=(0, 1)).max() == 0
    with pytest.raises(RegkitError, match="damaged"):
        Adaptation.from_json({"method": method, "values": [[1, 2]]})
