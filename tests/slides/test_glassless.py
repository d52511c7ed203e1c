import cv2
import numpy as np
from PIL import Image

from regkit import Slide
from regkit.slides.glassless import checked_for_glass
from regkit.slides.tissue import find_tissue


def checked(tmp_path, *, right_half_is_glass):
    """A dark left half, and a right half of glass or of tissue so pale and even that an overview shows no structure."""
    rgb = np.random.default_rng(0).normal(235, 1, (1000, 1000, 3)).astype(np.uint8)
    rgb[:, :500] = (170, 160, 190)
    for x in range(2, 500 if right_half_is_glass else 1000, 4):
        for y in range(2, 1000, 4):
            cv2.circle(rgb, (x, y), 1, (200, 200, 215) if x > 500 else (90, 90, 150), cv2.FILLED)
    Image.fromarray(rgb).save(tmp_path / "crop.png", compress_level=1)
    with Slide(tmp_path / "crop.png", mpp=2) as slide:
        found = find_tissue(slide)
        return found, checked_for_glass(slide, found)


def test_pale_tissue_is_not_taken_for_glass(tmp_path):
    _, whole = checked(tmp_path, right_half_is_glass=False)
    assert whole.mask.pixels.all()
    assert min(whole.white_rgb) > 228


def test_real_glass_stays_glass(tmp_path):
    found, same = checked(tmp_path, right_half_is_glass=True)
    assert same is found
