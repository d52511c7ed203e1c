"""The alignment file. docs/files.md describes it."""

import base64
import math
import zlib
from pathlib import Path
from typing import Any, get_args

import numpy as np

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.core.files import StrPath, read_result, refuse_overwriting, write_result
from regkit.core.raster import Raster
from regkit.core.transforms import DisplacementField, Warp, strain
from regkit.registration.alignment import Alignment, Verdict
from regkit.registration.mapping import UNMATCHED, Layout, Mapping
from regkit.slides.record import SlideRecord

FORMAT_VERSION = 1
SHIFT_STEPS = 256
"""Shifts are stored as whole multiples of the node spacing divided by this."""

_MAX_ARRAY_ITEMS = 1 << 24


def save_alignment(alignment: Alignment, path: StrPath) -> None:
    """Write `alignment` atomically."""
    refuse_overwriting(path, [alignment.fixed.path, alignment.moving.path, *alignment.route])
    folder, mapping = Path(path).absolute().parent, alignment.mapping
    content = {
        "verdict": alignment.verdict,
        "reasons": alignment.reasons,
        "error_um": alignment.error_um,
        "error_px": alignment.error_px,
        "overlap_score": alignment.overlap_score,
        "tissue_dice": alignment.tissue_dice,
        "homography": mapping and mapping.warps[0].homography.tolist(),
        "route": alignment.route,
        "evidence": dict(alignment.evidence),
        "settings": dict(alignment.settings),
        "fixed": alignment.fixed.to_json(folder),
        "moving": alignment.moving.to_json(folder),
        "pieces": [_warp_to_json(warp) for warp in mapping.warps] if mapping else [],
        "fixed_layout": mapping and _layout_to_json(mapping.fixed),
        "moving_layout": mapping and _layout_to_json(mapping.moving),
    }
    write_result(path, content, format_version=FORMAT_VERSION)


def load_alignment(path: StrPath) -> Alignment:
    """Read an alignment, refusing one that could not map every point to a finite place."""
    content = read_result(path, "alignment", format_version=FORMAT_VERSION)
    folder = Path(path).absolute().parent
    try:
        fields = [piece["field"]["steps"]["shape"] for piece in content["pieces"] if piece["field"]]
        if sum(abs(math.prod(map(int, shape))) for shape in fields) > _MAX_ARRAY_ITEMS:
            raise ValueError("its fields are too large")
        warps = [_warp_from_json(piece) for piece in content["pieces"]]
        layouts = (_layout_from_json(content[key], len(warps)) for key in ("fixed_layout", "moving_layout"))
        if content["verdict"] not in get_args(Verdict) or not content["reasons"]:
            raise ValueError("no verdict with reasons")
        return Alignment(
            fixed=SlideRecord.from_json(content["fixed"], folder),
            moving=SlideRecord.from_json(content["moving"], folder),
            verdict=content["verdict"],
            reasons=tuple(map(str, content["reasons"])),
            mapping=Mapping(warps, *layouts) if warps else None,
            route=tuple(map(str, content["route"])),
            error_px=None if content["error_px"] is None else float(content["error_px"]),
            overlap_score=float(content["overlap_score"]),
            tissue_dice=float(content["tissue_dice"]),
            evidence=dict(content["evidence"]),
            settings=dict(content["settings"]),
        )
    except (LookupError, TypeError, ValueError, OverflowError, OSError, zlib.error) as error:
        cause = f"is not a regkit alignment file, or is damaged ({type(error).__name__}: {error})"
        raise RegkitError(cause, "Give a file that `regkit align` wrote", path) from error


def _warp_to_json(warp: Warp) -> dict[str, Any]:
    field = warp.field
    stored = field and {
        "origin_xy": field.origin_xy,
        "spacing": field.spacing,
        # Differences along each row of a smooth field are small, and compress well.
        "steps": _pack(np.diff(np.rint(field.shifts * (SHIFT_STEPS / field.spacing)), axis=1, prepend=0), "<i4"),
    }
    return {"homography": warp.homography.tolist(), "field": stored}


def _warp_from_json(piece: dict[str, Any]) -> Warp:
    homography = np.array(piece["homography"], dtype=np.float64).reshape(3, 3)
    if not (np.abs(homography).max() < 1e15 and np.abs(np.linalg.inv(homography)).max() < 1e15):
        raise ValueError("a homography has no inverse")
    if not (field := piece["field"]):
        return Warp(homography)
    origin, spacing = _grid(field["origin_xy"], field["spacing"])
    shifts = np.cumsum(_unpack(field["steps"], "<i4"), axis=1) * (spacing / SHIFT_STEPS)
    if shifts.shape[2:] != (2,) or strain(shifts, spacing).max() >= 1:
        raise ValueError("a displacement field folds")
    return Warp(homography, DisplacementField(shifts, origin, spacing))


def _layout_to_json(layout: Layout) -> dict[str, Any]:
    labels = layout.labels
    return {"origin_xy": labels.origin_xy, "downsample": labels.downsample, "labels": _pack(labels.pixels, "u1")}


def _layout_from_json(content: dict[str, Any], pieces: int) -> Layout:
    labels = _unpack(content["labels"], "u1")
    if labels.ndim != 2 or ((labels > pieces) & (labels != UNMATCHED)).any():
        raise ValueError("a layout names a piece that is not there")
    return Layout(Raster(labels, *_grid(content["origin_xy"], content["downsample"])))


def _grid(origin_xy: Any, step: Any) -> tuple[tuple[float, float], float]:
    x, y = map(float, origin_xy)
    if not (abs(x) + abs(y) < 1e12 and 1e-6 < float(step) < 1e12):
        raise ValueError("a grid has no valid origin and spacing")
    return (x, y), float(step)


def _pack(array: Array, dtype: str) -> dict[str, Any]:
    return {"shape": array.shape, "data": base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode()}


def _unpack(content: dict[str, Any], dtype: str) -> Array:
    shape = [int(side) for side in content["shape"]]
    if min(shape) < 1 or math.prod(shape) > _MAX_ARRAY_ITEMS:
        raise ValueError(f"an array of shape {shape} is out of range")
    data = zlib.decompressobj().decompress(base64.b64decode(content["data"]), 4 * math.prod(shape))
    return np.frombuffer(data, dtype).reshape(shape)
