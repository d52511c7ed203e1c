import numpy as np
import pytest

from regkit.stains.deconvolution import H_DAB, H_E, deconvolve


def stained(amounts, white, stains):
    vectors = np.array(stains) / np.linalg.norm(stains, axis=1, keepdims=True)
    return np.rint(np.array(white) * 10 ** -(amounts @ vectors)).astype(np.uint8)


@pytest.mark.parametrize("stains", [H_DAB, H_E])
@pytest.mark.parametrize("white", [(255, 255, 255), (228, 215, 200)])
@pytest.mark.parametrize("shape", [(), (0,), (50,), (20, 30), (2, 5, 7)])
def test_known_amounts_come_back_whatever_the_glass(stains, white, shape):
    amounts = np.random.default_rng(0).uniform(0, 0.6, (*shape, 2))
    found = deconvolve(stained(amounts, white, stains), white, stains)
    assert found.shape == amounts.shape
    np.testing.assert_allclose(found, amounts, atol=0.02)


def test_black_is_finite_and_unscanned_white_holds_no_stain():
    found = deconvolve(np.array([[0, 0, 0], [255, 255, 255]], np.uint8), (230, 220, 210))
    assert np.isfinite(found).all()
    assert not found[1].any()
