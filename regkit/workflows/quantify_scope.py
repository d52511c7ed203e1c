"""What to measure on a slide: its tissue, less what has no counterpart or is marked to be ignored, and its regions."""

from dataclasses import dataclass

import numpy as np
import shapely

from regkit.analysis.regions import Region, covered_area, without
from regkit.core.arrays import Points
from regkit.core.errors import RegkitError
from regkit.core.files import StrPath
from regkit.core.masks import grow
from regkit.core.raster import Raster
from regkit.registration.alignment import Alignment
from regkit.registration.mapping import Mapping
from regkit.registration.territories import Territories
from regkit.registration.transfer import carry_annotations
from regkit.slides.annotations.files import read_annotations, refuse_carried
from regkit.slides.annotations.geometry import joined, repaired, simple_parts
from regkit.slides.annotations.model import Annotations, class_of, is_negative, name_of
from regkit.slides.glassless import checked_for_glass
from regkit.slides.record import SlideRecord
from regkit.slides.slide import Slide
from regkit.slides.tissue import Tissue, find_tissue
from regkit.workflows.decisions import decision_notes

FIELD_UM = 1500
"""An image no longer than this is a microscope field. A tissue mask needs glass to work, and a field may have none."""
MAX_REGIONS = 5000

_FIELD_GAP_UM = 40


@dataclass(frozen=True, eq=False)
class Scope:
    """Masks on the grid of `found.overview`.

    Attributes:
        tissue: The area to measure.
        search: Where to look for nuclei: a little beyond `tissue`, whose edge is coarse, or all over a field.
        field_gap_px: In a field, the radius of the gaps that count as tissue; else 0.
    """

    found: Tissue
    tissue: Raster
    search: Raster
    field_gap_px: float
    regions: list[Region]
    notes: list[str]

    def tissue_with(self, nuclei_xy: Points) -> Raster:
        """The tissue, once it is known where nuclei are: pale tissue can look like glass, but glass has no nuclei."""
        pixels = self.tissue.pixels.copy()
        column, row = (((nuclei_xy - self.tissue.origin_xy) / self.tissue.downsample).astype(np.intp)).T
        pixels[row.clip(0, pixels.shape[0] - 1), column.clip(0, pixels.shape[1] - 1)] = True
        return self.tissue.with_pixels(grow(grow(pixels, self.field_gap_px), -self.field_gap_px) & self.search.pixels)


@dataclass(frozen=True)
class _Link:
    """How the slide is tied to the other one of an alignment."""

    mapping: Mapping
    other: SlideRecord
    is_fixed: bool


def find_scope(slide: Slide, regions: StrPath | None, alignment: Alignment | None, *, force: bool) -> Scope:
    """With an alignment, `regions` were drawn on its other slide."""
    link = _link(slide, alignment, force) if alignment else None
    wanted, ignored, notes = read_regions(regions, slide, link) if regions else ([], None, [])
    notes += decision_notes(alignment) if alignment else []
    if alignment and alignment.verdict == "review":
        notes.append(f"The alignment needs review, and was used because of --force. {alignment.reasons[0]}")

    found, mpp = checked_for_glass(slide, find_tissue(slide)), slide.require_mpp()
    grid, cell_um = found.mask, found.mask.downsample * mpp
    gap = _FIELD_GAP_UM / cell_um if max(slide.bounds[2:]) * mpp <= FIELD_UM else 0
    if gap:  # at this scale, what looks like ink is stain; black is the edge of a camera's view
        search = found.overview.pixels.max(axis=2) > 8
        tissue = grow(grow(found.mask.pixels | found.artefacts.pixels & search, gap), -gap)
        search = ~grow(grow(~search, -gap / 4), gap / 4)
    else:
        tissue, search = found.mask.pixels, grow(found.mask.pixels, 1) & ~found.artefacts.pixels
        if (covered := np.count_nonzero(found.artefacts.pixels)) > 0.01 * np.count_nonzero(tissue):
            notes.append(
                f"Left out {covered * (cell_um / 1000) ** 2:.3g} mm² that looks like ink or a coverslip's edge."
            )

    removals = {}
    if link:
        lost = Territories(link.mapping.fixed if link.is_fixed else link.mapping.moving).lost
        removals["has no counterpart on the other slide"] = unmatched = np.zeros_like(search)
        unmatched[search] = lost.at(grid.centers_xy(search))
    if ignored:
        removals["is marked to be ignored"] = search & ~without(grid.with_pixels(search), ignored).pixels
    for why, removed in removals.items():
        if area_mm2 := np.count_nonzero(removed & tissue) * (cell_um / 1000) ** 2:
            notes.append(f"Left out {area_mm2:.3g} mm² of tissue that {why}.")
        search = search & ~removed

    scope = Scope(found, grid.with_pixels(tissue & search), grid.with_pixels(search), gap, wanted, notes)
    require_tissue(scope.search if gap else scope.tissue, wanted, slide, regions)
    return scope


def require_tissue(tissue: Raster, regions: list[Region], slide: Slide, regions_path: StrPath | None) -> None:
    """Refuse a slide without tissue, and regions of which none holds any."""
    if not tissue.pixels.any():
        raise RegkitError("no tissue was found to measure", "Check that this is the right slide", slide.path)
    if regions and not any(region.geometry and covered_area(region.geometry, tissue) for region in regions):
        cause = f"no tissue of {slide.path.name} that can be measured lies in any region"
        fix = "Draw them on this slide, or with --alignment on matched tissue of the other one"
        raise RegkitError(cause, fix, regions_path)


def _link(slide: Slide, alignment: Alignment, force: bool) -> _Link:
    is_fixed = not alignment.moving.describes(slide)
    if is_fixed and not alignment.fixed.describes(slide):
        cause = f"is not a slide that this alignment was made for ({alignment.fixed.path.name}, "
        raise RegkitError(f"{cause}{alignment.moving.path.name})", "Give this slide's own alignment", slide.path)
    other = alignment.moving if is_fixed else alignment.fixed
    other.refuse_if_replaced()
    return _Link(alignment.usable_mapping(allow_review=force), other, is_fixed)


def read_regions(
    path: StrPath, slide: Slide, link: _Link | None = None
) -> tuple[list[Region], shapely.Geometry | None, list[str]]:
    """The regions to score, the area to ignore, and notes."""
    drawn = read_annotations(path, bounds=link.other.bounds if link else slide.bounds)
    if link:
        refuse_carried(drawn, link.other.path, slide.path, path)
    is_area = np.array([not _is_detection(drawn, row) for row in range(len(drawn))], bool)
    areas = np.full(len(drawn), None)
    areas[is_area] = [_polygons(geometry) for geometry in repaired(drawn.geometries[is_area])]
    rows = np.flatnonzero(shapely.is_geometry(areas)).tolist()
    if not 0 < len(rows) <= MAX_REGIONS:
        cause = f"holds {len(rows):,} outlined regions" if rows else "holds no outlined region"
        raise RegkitError(cause, f"Give 1 to {MAX_REGIONS:,} closed outlines; points and cells do not count", path)
    notes = [f"Passed over {len(drawn) - len(rows):,} points, lines and cells."] if len(rows) < len(drawn) else []

    names = [
        name_of(drawn.properties[row]) or f"{class_of(drawn.properties[row]) or 'Region'} {row + 1}" for row in rows
    ]
    placed = areas[rows]
    if link:
        named = Annotations.of(placed, [{"name": name} for name in names])
        carried, affected, remarks = carry_annotations(named, link.mapping, link.other, inverse=link.is_fixed)
        placed = np.full(len(rows), None)
        placed[np.delete(np.arange(len(rows)), affected["left_out"])] = list(
            map(_polygons, repaired(carried.geometries))
        )
        notes += [f"Regions: {remark}" for remark in remarks]

    regions, ignored = [], []
    for row, name, geometry in zip(rows, names, placed, strict=True):
        class_name = class_of(drawn.properties[row])
        if class_name == "Ignore*" or is_negative(drawn.properties[row]):
            ignored.append(geometry)
        else:
            regions.append(Region(name, class_name, geometry))
    return regions, shapely.union_all(ignored) if any(ignored) else None, notes


def _is_detection(drawn: Annotations, row: int) -> bool:
    properties, old_id = drawn.properties[row], drawn.format == "qupath" and drawn.sources[row].get("id")
    kind = properties.get("objectType") or properties.get("object_type") or properties.get("type") or old_id
    return kind in ("cell", "detection", "PathCellObject", "PathDetectionObject")


def _polygons(geometry: shapely.Geometry | None) -> shapely.Geometry | None:
    parts, _ = simple_parts(np.array([geometry], object))
    polygons = parts[shapely.area(parts) > 0]
    return joined(polygons) if len(polygons) < 2 else shapely.union_all(polygons)
