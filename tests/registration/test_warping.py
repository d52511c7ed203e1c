from dataclasses import replace

import cv2
import numpy as np
import openslide
import pytest
import tifffile

import regkit
from regkit import Alignment, RegkitError, Slide, WarpedSlide
from regkit.core.raster import Raster
from regkit.core.transforms import DisplacementField, Warp
from regkit.registration.mapping import UNMATCHED, Layout, Mapping
from regkit.slides.pyramid import write_pyramid
from regkit.slides.record import SlideRecord
from regkit.slides.source import Box

GLASS = (240, 238, 242)
RED, GREEN, BLUE = (200, 40, 40), (40, 200, 40), (40, 40, 200)


def record(path, rgb, mpp, compression="deflate"):
    def paint(box):
        return rgb[box.y : box.y + box.height, box.x : box.x + box.width]

    write_pyramid(path, rgb.shape[1::-1], paint, mpp=mpp, compression=compression)
    with Slide(path) as slide:
        return SlideRecord.of(slide)


def layout(size, boxes):
    labels = np.zeros((size[1] // 10, size[0] // 10), np.uint8)
    for label, (x, y, width, height) in boxes:
        labels[y // 10 : (y + height) // 10, x // 10 : (x + width) // 10] = label
    return Layout(Raster(labels, (0, 0), 10))


def shift(x, y):
    return Warp(np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]]))


def pattern(xy):
    """Steep enough that a third of a pixel shows."""
    x, y = xy.T
    return 128 + 100 * np.column_stack([np.sin(x / 14), np.sin(y / 14), np.sin((x + y) / 150)])


@pytest.fixture(scope="module")
def bent(tmp_path_factory):
    """Turned, mirrored, twice as fine, in slight perspective and bent. The fixed slide shows what warping should."""
    folder = tmp_path_factory.mktemp("bent")
    shifts = np.random.default_rng(0).normal(0, 4, (9, 14, 2))
    warp = Warp(np.array([[1.6, 1.2, 60], [1.2, -1.6, 1060], [1e-6, 0, 1]]), DisplacementField(shifts, (0, 0), 100.0))

    def picture(width, height, place):
        centers = Raster(np.empty((height, width), bool), (0, 0), 1).centers_xy()
        return pattern(place(centers)).round().astype(np.uint8).reshape(height, width, 3)

    fixed = record(folder / "fixed.tiff", picture(1100, 600, warp.forward), 1.0)
    moving = record(folder / "moving.svs", picture(2620, 2460, lambda xy: xy), 0.5)
    tissue = layout(fixed.size, [(1, (0, 0, 600, 600)), (UNMATCHED, (800, 0, 300, 600))])
    mapping = Mapping([warp], tissue, layout(moving.size, [(1, (0, 0, *moving.size))]))
    return Alignment(fixed, moving, "pass", ("Made by hand.",), mapping, ())


def pieces_alignment(folder, compression="deflate"):
    """Two fragments far apart on the fixed slide and touching on the moving one, with a control beside them."""
    places = {1: (100, 100, 200, 200), 2: (310, 100, 200, 100), UNMATCHED: (100, 330, 400, 100)}
    rgb = np.full((500, 700, 3), GLASS, np.uint8)
    for colour, (x, y, width, height) in zip((RED, GREEN, BLUE), places.values(), strict=True):
        rgb[y : y + height, x : x + width] = colour
    moving = record(folder / "moving.tiff", rgb, 2.0, compression)
    fixed = record(folder / "fixed.tiff", np.full((600, 2200, 3), GLASS, np.uint8), 2.0)
    apart = layout(fixed.size, [(1, (100, 100, 200, 400)), (2, (1000, 50, 200, 100))])
    mapping = Mapping([shift(0, 0), shift(-690, 50)], apart, layout(moving.size, places.items()))
    return Alignment(fixed, moving, "pass", ("Made by hand.",), mapping, ())


@pytest.fixture
def pieces(tmp_path):
    return pieces_alignment(tmp_path)


@pytest.mark.parametrize(("origin", "size", "mpp"), [((0, 0), (1100, 600), 1), ((333.3, 71.5), (301, 203), 0.4)])
def test_a_region_matches_the_fixed_slide(bent, origin, size, mpp):
    with WarpedSlide(bent) as warped, bent.fixed.open() as fixed:
        difference = cv2.absdiff(warped.read_region(origin, size, mpp=mpp), fixed.read_region(origin, size, mpp=mpp))
    assert difference.mean() < 0.9


def test_a_coarse_region_is_averaged_not_sampled(bent):
    with WarpedSlide(bent) as warped:
        coarse = warped.read_region((0, 0), (11, 6), downsample=100)
    assert np.abs(coarse[1:-1, 1:-1, :2].astype(int) - 128).max() < 30


def test_no_tissue_appears_twice_and_the_control_not_at_all(pieces):
    with WarpedSlide(pieces) as warped:
        rgb = warped.read_region((0, 0), pieces.fixed.size)
        assert (warped.read_region((-9000, 9000), (5, 5)) == GLASS).all()
    expected = np.full_like(rgb, GLASS)
    expected[100:300, 100:300], expected[50:150, 1000:1200] = RED, GREEN
    assert np.array_equal(rgb, expected)


def test_a_perspective_horizon_inside_the_slide_is_survived(pieces):
    steep = Warp(np.array([[1, 0, 0], [0, 1, 0], [-1 / 700, 0, 1]]))
    whole = layout(pieces.moving.size, [(1, (0, 0, 700, 500))])
    mapping = Mapping([steep], layout(pieces.fixed.size, [(1, (0, 0, 300, 300))]), whole)
    with WarpedSlide(replace(pieces, mapping=mapping)) as warped:
        assert tuple(warped.read_region((0, 0), (2200, 600))[150, 150]) == RED


def test_tile_pairs_lie_on_matched_tissue_and_match(bent):
    pairs = list(regkit.tile_pairs(bent, tile_px=100, target_mpp=2))
    assert [pair.origin_xy for pair in pairs] == [(x, y) for y in (0, 200, 400) for x in (0, 200, 400)]
    assert all(pair.fixed.shape == (100, 100, 3) and cv2.absdiff(pair.fixed, pair.moving).mean() < 2 for pair in pairs)


def test_a_damaged_tile_skips_its_pairs_with_a_warning_and_stops_an_export(tmp_path):
    alignment = pieces_alignment(tmp_path, "jpeg")
    whole = len(list(regkit.tile_pairs(alignment, tile_px=50)))
    with tifffile.TiffFile(alignment.moving.path) as tiff, alignment.moving.path.open("r+b") as file:
        file.seek(tiff.pages.first.dataoffsets[0])
        file.write(bytes(50))
    with Slide(alignment.moving.path) as slide:
        alignment = replace(alignment, moving=SlideRecord.of(slide))
    with pytest.warns(UserWarning, match="damaged"):
        assert 0 < len(list(regkit.tile_pairs(alignment, tile_px=50))) < whole
    with pytest.raises(RegkitError, match="damaged"):
        regkit.warp(alignment, tmp_path / "out" / "out.tiff")
    assert not (tmp_path / "out").exists()


def test_the_command_writes_colours_and_pixel_size_that_read_back(pieces, tmp_path, regkit_cli):
    pieces.save(tmp_path / "a.json")
    assert "2200 × 600" in regkit_cli("warp", tmp_path / "a.json", "-o", tmp_path / "out.ome.tiff").stdout
    with Slide(tmp_path / "out.ome.tiff") as slide:
        assert (slide.format, slide.mpp) == ("ome-tiff", 2.0)
        assert slide.read_region((200, 200), (1, 1))[0, 0] == pytest.approx(RED, abs=2)
    assert regkit_cli("warp", tmp_path / "a.json", "-o", tmp_path / "out.tif", "--target-mpp", 5).returncode == 0
    with openslide.OpenSlide(tmp_path / "out.tif") as slide:
        assert (slide.dimensions, float(slide.properties["openslide.mpp-x"])) == ((880, 240), 5.0)
        assert slide.read_region((440, 40), 0, (1, 1)).getpixel((0, 0))[:3] == pytest.approx(GREEN, abs=2)


def test_the_file_starts_at_the_corner_of_the_scanned_area(pieces, tmp_path):
    scanned = replace(pieces, fixed=replace(pieces.fixed, bounds=Box(100, 100, 200, 200)))
    with Slide(regkit.warp(scanned, tmp_path / "out.tiff", lossless=True).path) as slide:
        assert slide.size == (200, 200) and (slide.read_region((0, 0), slide.size) == RED).all()


def test_a_pixel_size_comes_from_either_slide_or_the_user_but_is_never_guessed(bent, tmp_path):
    with WarpedSlide(replace(bent, fixed=replace(bent.fixed, mpp=None))) as warped:
        assert warped.mpp == pytest.approx(1.0, rel=0.01)
    fixed, moving = (record(tmp_path / f"{name}.tiff", np.zeros((50, 50, 3), np.uint8), None) for name in "ab")
    glass = layout((50, 50), [])
    unknown = Alignment(fixed, moving, "pass", (), Mapping([shift(0, 0)], glass, glass), ())
    assert regkit.warp(unknown, tmp_path / "out.tiff").mpp is None
    with pytest.raises(RegkitError, match="no pixel size"):
        regkit.warp(unknown, tmp_path / "out.tiff", target_mpp=2)
    with Slide(regkit.warp(unknown, tmp_path / "out.tiff", target_mpp=2, mpp=(1, 1)).path) as slide:
        assert slide.size == (25, 25) and slide.overview().pixels[5:20, 5:20].max() < 3


def test_verdicts_are_respected(pieces, tmp_path):
    for verdict, force, words in (("fail", True, "failed"), ("review", False, "--force")):
        with pytest.raises(RegkitError, match=words):
            regkit.warp(replace(pieces, verdict=verdict), tmp_path / "out.tiff", force=force)
    assert regkit.warp(replace(pieces, verdict="review"), tmp_path / "out.tiff", force=True).path.exists()


def test_inputs_are_never_overwritten_and_a_moved_slide_can_be_named(pieces, tmp_path):
    for output in (pieces.fixed.path, pieces.moving.path):
        with pytest.raises(RegkitError, match="overwrite"):
            regkit.warp(pieces, output)
    moved = pieces.moving.path.rename(tmp_path / "moved.tiff")
    for options, words in (
        ({}, "no longer there"),
        ({"moving": pieces.fixed.path}, "not the file"),
        ({"moving": moved}, "overwrite"),
    ):
        with pytest.raises(RegkitError, match=words):
            regkit.warp(pieces, moved, **options)
    assert regkit.warp(pieces, tmp_path / "out.tiff", moving=moved).size == pieces.fixed.size


@pytest.mark.parametrize("target_mpp", [0, -1, 1e-6, float("nan")])
def test_an_absurd_pixel_size_is_refused(pieces, tmp_path, target_mpp):
    with pytest.raises(RegkitError, match="not plausible"):
        regkit.warp(pieces, tmp_path / "out.tiff", target_mpp=target_mpp)


def test_an_export_says_how_much_tissue_it_painted_over(pieces, tmp_path):
    assert regkit.warp(pieces, tmp_path / "out.tiff").blanked == pytest.approx(0.4, abs=0.02)
