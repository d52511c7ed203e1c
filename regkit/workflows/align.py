"""From slides to alignment files and overlays."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import cv2

from regkit.core.claims import claim_file
from regkit.core.errors import RegkitError
from regkit.core.files import StrPath, atomic_path, check_folder, refuse_overwriting
from regkit.registration.alignment import Alignment
from regkit.registration.case import Landmarks, Method, PixelSizes, align_case
from regkit.report.overlay import draw_overlay
from regkit.slides.record import SlideRecord


@dataclass(frozen=True)
class AlignedFiles:
    """An alignment, and where it and its picture were written."""

    alignment: Alignment
    path: Path
    overlay: Path


def align_to_folder(
    fixed: StrPath,
    moving: Sequence[StrPath],
    output_dir: StrPath,
    *,
    via: Sequence[StrPath] = (),
    method: Method = "auto",
    landmarks: Landmarks | None = None,
    mpp: PixelSizes = None,
) -> list[AlignedFiles]:
    """What `regkit align` does. Nothing is written unless every moving slide can be read."""
    check_folder(output_dir, [], [])
    results = []
    for alignment, *sections in align_case(fixed, moving, via=via, method=method, landmarks=landmarks, mpp=mpp):
        picture = cv2.cvtColor(draw_overlay(alignment, *sections), cv2.COLOR_RGB2BGR)
        with claim_file(Path(output_dir) / "alignments.names", wait_s=60):  # another run may want the same name
            path, overlay = _free_paths(Path(output_dir), alignment)
            refuse_overwriting(overlay, [fixed, *moving, *via])
            with atomic_path(overlay) as partial:
                partial.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
                alignment.save(path)
        results.append(AlignedFiles(alignment, path, overlay))
    return results


def _free_paths(folder: Path, alignment: Alignment) -> tuple[Path, Path]:
    """Named for the moving slide. A rerun replaces its own files; another pair with that name gets a number."""
    stem = alignment.moving.path.stem
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in names if _is_free(folder / f"{name}.alignment.json", alignment))
    return folder / f"{name}.alignment.json", folder / f"{name}.overlay.png"


def _is_free(path: Path, alignment: Alignment) -> bool:
    if not path.exists():
        return True
    try:
        earlier = Alignment.load(path)
    except RegkitError:
        return False
    return _same_place(earlier.fixed, alignment.fixed) and _same_place(earlier.moving, alignment.moving)


def _same_place(first: SlideRecord, second: SlideRecord) -> bool:
    return first.path.resolve() == second.path.resolve()
