import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from regkit import RegkitError
from regkit.core.grid import TileGrid
from regkit.core.raster import Raster


def owners(grid, xy):
    start, size = grid.boxes[:, None, :2], grid.boxes[:, None, 2:]
    return ((xy >= start) & (xy < start + size)).all(axis=2).sum(axis=0)


@given(st.integers(0, 999), st.floats(0.5, 4), st.floats(3, 90), st.sampled_from([16, 48, 128]))
def test_each_point_of_a_mask_lies_in_exactly_one_trimmed_tile(seed, downsample, mask_downsample, tile_px):
    rng = np.random.default_rng(seed)
    mask = Raster(rng.random((7, 9)) < 0.2, (10.5, 20.0), mask_downsample)
    grid = TileGrid.covering((10, 20, 9.5 * mask_downsample, 7 * mask_downsample), downsample, tile_px)
    trimmed = grid.trimmed(mask, 16)
    xy = mask.centers_xy(mask.pixels)
    xy += rng.uniform(-0.49, 0.49, xy.shape) * mask_downsample
    assert (owners(trimmed, xy) == 1).all() and not (trimmed.windows % 16).any()
    assert len(trimmed) == np.count_nonzero(grid.coverage(mask))


def test_coverage_and_erasing():
    grid = TileGrid.covering((100, 0, 80, 40), 2.0, 20)
    mask = Raster(np.arange(8)[None].repeat(4, axis=0) < 5, (100, 0), 10.0)
    assert grid.centers_xy.tolist() == [[120, 20], [160, 20]]
    assert grid.coverage(mask).tolist() == [1, 0.25]
    assert grid.select([0]).erase_from(mask).pixels.sum() == 4 and mask.pixels.sum() == 20


def test_an_empty_tile_size_is_refused():
    with pytest.raises(RegkitError, match="0 px"):
        TileGrid.covering((0, 0, 10, 10), 1.0, 0)
