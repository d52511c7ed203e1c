"""Sharing out the tissue among pieces that moved separately. No moving tissue is claimed twice."""

import math
from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np

from regkit.core.masks import components
from regkit.registration.evidence import check
from regkit.registration.fit import Fit
from regkit.registration.fitting import best_fit, propose
from regkit.registration.level import Level
from regkit.registration.mapping import spread_labels
from regkit.registration.region import Region

MAX_PIECES = 60
_LEAST_SHARE = 0.004  # of the tissue; smaller crumbs follow the nearest piece
_LEAST_SIDE = 24  # in the finest pixels: below this nothing can be convincing
_EVEN_SUPPORT = 0.8


def least_piece_area(tissue: Region) -> float:
    """The smallest part that is looked for by itself, in level-0 pixels."""
    return max(_LEAST_SHARE * tissue.area, (_LEAST_SIDE * tissue.section.finest_step) ** 2)


@dataclass
class _Ledger:
    """The pieces found so far, each cut to where it agrees, and the moving tissue that is still to be had."""

    free: Region
    uncovered: Region
    pieces: list[Fit] = field(default_factory=list)

    def accept(self, fit: Fit) -> list[Region]:
        """Record a piece. Returns its large leftovers, which may have gone elsewhere."""
        core = fit.region.lands_on(self.free, fit.warp.forward) - _disagreeing(fit)
        claimed = self.free.lands_on(core, fit.warp.inverse)
        if not claimed.area:
            return []
        self.pieces.append(replace(fit, region=core, moving=claimed))
        self.free -= claimed
        self.uncovered -= self.uncovered.lands_on(fit.region, fit.warp.inverse)
        least = max(least_piece_area(Region.whole(core.section)), 0.02 * fit.region.area)
        return (fit.region - core).lobes(0.03 * math.sqrt(fit.region.area)).parts(least)

    def has_room_for(self, region: Region, scale: float) -> bool:
        """Whether some moving tissue that no piece covers is anywhere near the size of `region`."""
        side = math.sqrt(region.area) * scale
        return bool(self.uncovered.lobes(0.05 * side).parts(0.2 * side**2))


def find_pieces(anchor: Fit) -> list[Fit]:
    """Fits of disjoint fixed regions, the largest first. Tissue outside them has no counterpart."""
    whole, target = Region.whole(anchor.region.section), Region.whole(anchor.moving.section)
    ledger = _Ledger(target, target)
    waiting: deque[tuple[Region, list[Fit]]] = deque()
    # Parts that lie where the anchor expects them claim their tissue before any others are searched for.
    for part in whole.parts(least_piece_area(whole))[:MAX_PIECES]:
        is_anchor = (part & anchor.region).area > 0.9 * anchor.region.area
        fit = replace(anchor, region=part) if is_anchor else _following(anchor, part, ledger.free)
        if fit and fit.is_convincing and (is_anchor or fit.clearest.support() >= _EVEN_SUPPORT):
            waiting.extend((leftover, []) for leftover in ledger.accept(fit))
        else:
            waiting.append((part, [anchor]))
    waiting = deque(sorted(waiting, key=lambda entry: -entry[0].area))
    while waiting and len(ledger.pieces) < MAX_PIECES:
        region, guides = waiting.popleft()
        if ledger.has_room_for(region, anchor.scale):
            scale = float(np.median([piece.scale for piece in ledger.pieces or [anchor]]))
            room = ledger.free.lobes(0.02 * math.sqrt(region.area) * scale)
            fit = best_fit(region, room, [guide.warp for guide in guides] + propose(region, room, [scale]))
            if fit and fit.is_convincing:
                waiting.extend((leftover, []) for leftover in ledger.accept(fit))
    pieces = _with_leftovers(_merged(anchor, ledger.pieces), anchor, ledger.free)
    return sorted(pieces, key=lambda piece: -piece.region.area)


def as_one_piece(fit: Fit) -> Fit:
    """The fit without the parts, on either slide, that its warp hardly lays over the other's."""
    region = fit.region.covered_by(fit.region.lands_on(fit.moving, fit.warp.forward), 0.2)
    moving = fit.moving.covered_by(fit.moving.lands_on(fit.region, fit.warp.inverse), 0.2)
    return replace(fit, region=region if region.area else fit.region, moving=moving if moving.area else fit.moving)


def _following(anchor: Fit, part: Region, free: Region) -> Fit | None:
    if part.lands_on(free, anchor.warp.forward).area < 0.4 * part.area:
        return None
    return best_fit(part, free, [anchor.warp])


def _disagreeing(fit: Fit) -> Region:
    """Broad zones with no likeness, where the rest of the piece shows that there should be one."""
    local = fit.clearest.local_correlation()
    known = local.pixels[np.isfinite(local.pixels)]
    usual = float(np.percentile(known, 75)) if len(known) else 0.0
    zones = local.with_pixels((local.pixels < 0.2 * usual) & (usual > 0.3))
    return fit.region.where(zones).lobes(0.05 * math.sqrt(fit.region.area))


def _merged(anchor: Fit, pieces: list[Fit]) -> list[Fit]:
    """Pieces that kept their place under the anchor's warp share that warp."""
    tolerance = anchor.checks[0].level.step * anchor.scale
    together: list[Fit] = []
    apart: list[Fit] = []
    for piece in pieces:
        xy = piece.region.sample_xy
        drift = np.percentile(np.hypot(*(piece.warp.forward(xy) - anchor.warp.forward(xy)).T), 95)
        (together if drift < tolerance else apart).append(piece)
    if len(together) < 2:
        return pieces
    region, moving = together[0].region, together[0].moving
    for piece in together[1:]:
        region, moving = region | piece.region, moving | piece.moving
    checks = anchor.checks if region.area > 0.5 * anchor.region.area else together[0].checks
    return [Fit(region, moving, anchor.warp, checks), *apart]


def _with_leftovers(pieces: list[Fit], anchor: Fit, free: Region) -> list[Fit]:
    """Give the pieces back their rims and dull zones, and the small or featureless parts that came along."""
    whole, target = Region.whole(anchor.region.section), Region.whole(anchor.moving.section)
    if not pieces:  # no part convinces by itself, but together they do
        return [as_one_piece(anchor)]
    cores = np.zeros(whole.pixels.shape, np.uint8)
    for number, piece in enumerate(pieces, 1):
        cores[piece.region.pixels] = number
    nearest, attached = spread_labels(cores), whole.covered_by(whole.part(cores > 0))
    loose = whole - attached
    # A loose part goes whole to one piece, and a part with a core in it only to the pieces that it holds.
    labels, areas = components(whole.pixels)
    for label in np.argsort(-areas)[: np.count_nonzero(areas)] if len(pieces) > 1 else []:
        inside = labels == label
        held = np.where(inside, cores, 0)
        nearest[inside] = spread_labels(held)[inside] if held.any() else np.bincount(nearest[inside]).argmax()
    least = least_piece_area(whole)
    grown = []
    for number, piece in enumerate(pieces, 1):
        near = whole.part(nearest == number)
        region, moving = near & attached, free & target.covered_by(piece.moving) | piece.moving
        crumbs = near & loose
        for part in crumbs.parts(least):
            crumbs -= part
            if _came_along(part, piece, free):
                region |= part
                moving |= free.covered_by(free.lands_on(part, piece.warp.inverse))
        region |= crumbs
        moving |= _mostly_under(free, region, piece)
        grown.append(replace(piece, region=region, moving=moving))
    return grown


def _came_along(part: Region, piece: Fit, free: Region) -> bool:
    """Whether the piece's warp lays `part` on tissue of its own shape, and their detail does not say otherwise."""
    under = _mostly_under(free, part, piece)
    if part.lands_on(under, piece.warp.forward).area < 0.6 * part.area:
        return False
    reference = piece.clearest
    seen = check(Level(part, reference.level.step, 4), under, piece.warp).inside
    expected = reference.inside.correlation() * math.sqrt(seen.energy.sum())
    return expected < 10 or seen.strength() > 0.25 * expected


def _mostly_under(free: Region, region: Region, piece: Fit) -> Region:
    """The connected parts of the free moving tissue that the piece's warp mostly covers with `region`."""
    return free.covered_by(free.lands_on(region, piece.warp.inverse), 0.5)
