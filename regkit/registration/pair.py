"""Aligning two sections directly."""

import math
from dataclasses import replace

from regkit.core.arrays import Array
from regkit.core.transforms import Warp
from regkit.registration.anchor import find_anchor, stated_scale
from regkit.registration.fit import Fit
from regkit.registration.fitting import as_it_stands, best_fit, polish
from regkit.registration.fragments import as_one_piece, find_pieces
from regkit.registration.outcome import Outcome
from regkit.registration.region import Region
from regkit.registration.repeats import drop_repeats
from regkit.registration.section import Section
from regkit.registration.uncertainty import estimate_error
from regkit.registration.verdict import doubts_about, judge

_SCALE_SURPRISE = 1.25  # sections shrink and stretch by less than this


def align_sections(fixed: Section, moving: Section) -> Outcome:
    """The default method."""
    fits = find_anchor(fixed, moving)
    if not fits:
        return Outcome([], "fail", ("No pose brings the two sections into any agreement.",))
    return complete(fits[0], rivals=fits[1:])


def complete(anchor: Fit, rivals: list[Fit]) -> Outcome:
    """From a first fit to polished pieces and a verdict."""
    if not anchor.is_convincing:
        return judge([as_one_piece(anchor)])
    pieces, fixed_repeats, moving_repeats = drop_repeats(find_pieces(anchor))
    outcome = judge([polish(piece) for piece in pieces], rivals)
    notes = [
        f"The {slide} slide carries the same tissue more than once; only the best-matching copy is used."
        for slide, repeats in (("fixed", fixed_repeats), ("moving", moving_repeats))
        if repeats
    ]
    stated = stated_scale(anchor.region.section, anchor.moving.section)
    if stated and abs(math.log(anchor.scale / stated)) > math.log(_SCALE_SURPRISE):
        doubt = f"The pixel sizes make the moving section {anchor.scale / stated:.2f} times as wide: check --mpp."
        outcome = replace(outcome, verdict="review" if outcome.verdict == "pass" else outcome.verdict)
        outcome = replace(outcome, reasons=(doubt, *outcome.reasons))
    return replace(outcome, reasons=(*outcome.reasons, *notes))


def judge_homography(fixed: Section, moving: Section, homography: Array | None) -> Outcome:
    """The verdict on the paper's homography, which is returned unchanged.

    A refined copy shows whether the pose is right, and its distance from the homography adds to the error.
    """
    if homography is None:
        return Outcome([], "fail", ("SIFT found too few consistent matches for a homography; try --method auto.",))
    warp = Warp(homography)
    given = as_one_piece(as_it_stands(Region.whole(fixed), Region.whole(moving), warp))
    refined = best_fit(given.region, given.moving, [warp])
    if refined is None or not refined.shares_detail:
        reason = "The tissue does not line up under the SIFT homography; try --method auto."
        likely = refined is not None and refined.is_convincing
        return Outcome([given], "review" if likely else "fail", (reason,), estimate_error([given]))
    refined = polish(refined)
    outcome = judge([refined])
    error = math.hypot(outcome.error_px or 0.0, given.region.gap(warp, refined.warp) / refined.scale)
    doubts = tuple(doubts_about([given], error))
    return Outcome([given], "review" if doubts else outcome.verdict, doubts or outcome.reasons, error)
