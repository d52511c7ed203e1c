from dataclasses import replace

import cv2
import numpy as np
import pytest
import shapely

from regkit import RegkitError, Slide
from regkit.simulate import ATRX_LOST, HE, IDH1_MUTANT, IDH1_WILDTYPE, KI67, Block, Section
from regkit.simulate.sections.cells import SPACING_UM
from regkit.stains.deconvolution import deconvolve

BLOCK = Block(1, size_um=3000)
FRAGMENTS = Block(2, size_um=4000, fragments=4)
WHITE = (243, 243, 243)


def detail_at(section, xy):
    """Band-passed darkness under each point."""
    grey = section.render().mean(axis=2)
    detail = cv2.GaussianBlur(grey, (0, 0), 2) - cv2.GaussianBlur(grey, (0, 0), 6)
    return cv2.remap(detail, (xy[None] - 0.5).astype(np.float32), None, cv2.INTER_LINEAR)[0]


def likeness(one, other, miss=(0, 0)):
    xy, counterparts = one.landmarks(other, 4000)
    inner = one.tissue.with_pixels(cv2.erode(one.tissue.pixels.view(np.uint8), np.ones((41, 41)))).at(xy) > 0
    return np.corrcoef(detail_at(one, xy[inner]), detail_at(other, counterparts[inner] + miss))[0, 1]


def test_the_pixels_move_as_the_truth_says():
    moved = {"rotation_deg": 130, "mirror": True, "scale": 1.05, "shift_um": (400, -200), "warp_um": 50}
    pair = Section(FRAGMENTS), Section(FRAGMENTS, scatter_um=300, scatter_deg=180, **moved)
    assert likeness(*pair) > max(0.75, *(likeness(*pair, miss) for miss in ((0.4, 0), (-0.4, 0), (0, 0.4), (0, -0.4))))


def test_structure_carries_across_stains_and_fades_with_depth():
    near, middle, far = (likeness(Section(BLOCK), Section(BLOCK, KI67, depth_um=z)) for z in (4, 60, 800))
    assert near > 0.7 and near > middle > 0.3 and abs(far) < 0.15


def test_seeds_repeat_and_differ():
    assert np.array_equal(Section(Block(5, 1000)).render(), Section(Block(5, 1000)).render())
    assert (Section(Block(5, 1000)).tissue.pixels != Section(Block(6, 1000)).tissue.pixels).mean() > 0.05


def test_rotation_is_clockwise_and_the_field_has_the_size_asked_for():
    upright = Section(BLOCK)
    start, end = upright.points_on(Section(BLOCK, rotation_deg=90, mpp=4), [(100, 100), (110, 100)])
    assert end - start == pytest.approx((0, 20))
    xy, bent = upright.landmarks(Section(BLOCK, warp_um=40))
    assert 20 < np.linalg.norm((bent - xy).std(axis=0)) * upright.mpp < 60


def test_points_go_there_and_back():
    one = Section(FRAGMENTS, warp_um=60, rotation_deg=20)
    other = Section(FRAGMENTS, KI67, depth_um=8, mpp=3, warp_um=500, mirror=True, scatter_um=600, scatter_deg=90)
    xy, counterparts = one.landmarks(other)
    assert len(xy) == 200
    assert np.abs(other.points_on(one, counterparts) - xy).max() < 1e-3


def test_lost_fragments_controls_and_other_blocks_have_no_counterpart():
    whole, other = Section(FRAGMENTS), Section(FRAGMENTS, KI67, lost=(0,), control=True, copies=2)
    xy = whole.tissue.centers_xy(whole.tissue.pixels)[::50]
    found = whole.has_counterpart(other, xy)
    assert 0.5 < found.mean() < 0.8
    assert np.isnan(whole.points_on(other, xy)).any(axis=1).mean() == pytest.approx(1 - found.mean(), abs=0.02)
    assert other.tissue.at(whole.points_on(other, xy[found], copy=1)).mean() > 0.95
    control = other.control_tissue.centers_xy(other.control_tissue.pixels)[::50]
    assert len(control) > 100 and not other.has_counterpart(whole, control).any()
    assert not other.lesion.at(control).any()
    assert not whole.has_counterpart(Section(BLOCK), xy).any()


def test_the_lesion_has_its_share_its_outline_and_its_index():
    section = Section(Block(3, 4000, lesion=0.4), KI67, rotation_deg=40, warp_um=30)
    outline = section.lesion_outline()
    assert outline.is_valid
    assert section.lesion.pixels.sum() / section.tissue.pixels.sum() == pytest.approx(0.4, abs=0.03)
    assert outline.area == pytest.approx(section.lesion.pixels.sum() * section.lesion.downsample**2, rel=0.02)
    inside, outside = section.nuclei(outline), section.nuclei(shapely.box(0, 0, *section.size) - outline)
    assert inside.percent_positive == pytest.approx(25, abs=1.5)
    assert outside.percent_positive == pytest.approx(2, abs=0.7)
    assert len(inside) + len(outside) == len(section.nuclei())


def test_a_block_without_a_lesion_and_a_necrotic_one():
    healthy = Section(replace(BLOCK, lesion=0))
    assert healthy.lesion_outline().is_empty and not len(healthy.nuclei(healthy.lesion_outline()))
    alive, half_dead = (Section(replace(BLOCK, necrosis=share)) for share in (0, 0.5))
    assert len(half_dead.nuclei(alive.lesion_outline())) < 0.6 * len(alive.nuclei(alive.lesion_outline()))


def test_the_nuclei_drawn_are_the_true_ones_and_do_not_touch():
    section = Section(Block(4, 600, lesion=0.6), ATRX_LOST, mpp=0.5)
    nuclei = section.nuclei()
    columns, rows = nuclei.centers_xy.astype(int).T
    haematoxylin, dab = deconvolve(section.render()[rows, columns], WHITE).T
    assert 0.05 < nuclei.positive.mean() < 0.5
    assert np.array_equal(dab > 0.15, nuclei.positive)
    assert haematoxylin[~nuclei.positive].min() > 0.15
    distances = np.linalg.norm(nuclei.centers_xy[:, None] - nuclei.centers_xy, axis=2) * section.mpp
    assert np.sort(distances)[:, 1].min() >= SPACING_UM - 1e-6


def test_a_cytoplasmic_marker_browns_the_lesion_only():
    for stain, least, most in ((IDH1_MUTANT, 0.2, 1), (IDH1_WILDTYPE, -1, 0.05)):
        section = Section(BLOCK, stain, mpp=BLOCK.step_um)
        dab = deconvolve(section.render((0, 0, *section.tissue.size)), WHITE)[..., 1]
        assert least < dab[section.lesion.pixels].mean() < most
        assert dab[section.tissue.pixels & ~section.lesion.pixels].mean() < 0.05


@pytest.mark.parametrize("stain", [HE, KI67, IDH1_MUTANT])
def test_windows_join_and_resolutions_agree(stain):
    fine = Section(Block(7, 500), stain, mpp=0.5)
    whole = fine.render()
    assert cv2.absdiff(fine.render((411, 523, 300, 200)), whole[523:723, 411:711]).max() <= 3
    coarse = replace(fine, mpp=8).render((0, 0, fine.size[0] // 16, fine.size[1] // 16))
    assert np.abs(coarse.mean(axis=(0, 1)) - whole.mean(axis=(0, 1))).max() < 3


def test_a_pen_stroke_is_drawn_but_is_not_tissue():
    plain, marked = Section(BLOCK, KI67), Section(BLOCK, KI67, pen=True)
    assert 0.01 < (cv2.absdiff(plain.render(), marked.render()).max(axis=2) > 80).mean() < 0.1
    assert np.array_equal(plain.tissue.pixels, marked.tissue.pixels)


def test_it_is_written_as_an_aperio_slide(tmp_path):
    section = Section(Block(1, 1500), mpp=1.0)
    with Slide(section.write(tmp_path / "he.svs")) as slide:
        assert (slide.format, slide.size, slide.mpp, len(slide.levels)) == ("aperio", section.size, 1.0, 2)
        assert cv2.absdiff(slide.read_region((0, 0), slide.size), section.render()).mean() < 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: Block(size_um=10**6),
        lambda: Block(lesion=35),
        lambda: replace(KI67, lesion=25),
        lambda: Section(BLOCK, lost=(0,)),
        lambda: Section(BLOCK, mpp=0),
        lambda: Section(BLOCK, mpp=0.1).render(),
        lambda: Section(BLOCK).points_on(Section(FRAGMENTS), [(0, 0)]),
    ],
)
def test_refusals(make):
    with pytest.raises(RegkitError):
        make()
