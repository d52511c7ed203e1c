import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from regkit.core.transforms import MAX_STRAIN, DisplacementField, Warp, apply_homography, strain


@given(seed=st.integers(0, 10**6), blur=st.sampled_from([1, 3, 7]), spacing=st.floats(0.5, 3000))
def test_the_steepest_allowed_warp_has_an_inverse_everywhere(seed, blur, spacing):
    rng = np.random.default_rng(seed)
    shifts = cv2.blur(rng.normal(size=(9, 13, 2)), (blur, blur))
    shifts *= MAX_STRAIN / strain(shifts, spacing).max()
    homography = np.array([[0.3, -1.1, 40], [-0.9, -0.2, 7], [1e-3 / spacing, 0, 1]])
    warp = Warp(homography, DisplacementField(shifts, (5.0, -3.0), spacing))
    xy = rng.uniform(-5, 20, (500, 2)) * spacing  # beyond the grid too
    np.testing.assert_allclose(warp.inverse(warp.forward(xy)), xy, atol=1e-4 * spacing)


def test_a_field_is_bilinear_between_nodes_and_constant_beyond():
    shifts = np.array([[[0, 0], [2, 0]], [[0, 4], [2, 4]]], float)
    moved = DisplacementField(shifts, (10, 10), 10).forward(np.array([[15.0, 12.5], [-50, -50], [90, 90]]))
    np.testing.assert_allclose(moved, [[16, 13.5], [-50, -50], [92, 94]])


def test_strain_is_the_largest_stretch():
    y, x = np.mgrid[:4, :4] * 10.0
    np.testing.assert_allclose(strain(np.dstack([0.3 * x, -0.5 * y]), 10), 0.5)


def test_points_on_the_horizon_stay_finite():
    assert np.isfinite(apply_homography(np.array([[1.0, 0, 0], [0, 1, 0], [1, 0, -5]]), np.array([[5.0, 2]]))).all()
