"""A simulated glioma case, taken through alignment, transfer and counting, beside its known truth."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from regkit.core.errors import RegkitError
from regkit.core.files import StrPath, write_bytes
from regkit.core.progress import Progress, no_progress
from regkit.registration.transfer import transfer
from regkit.simulate import HE, IDH1_MUTANT, KI67, Block, Section
from regkit.slides.annotations.files import write_annotations
from regkit.slides.annotations.model import Annotations
from regkit.workflows.align import AlignedFiles, align_to_folder
from regkit.workflows.quantify import quantify
from regkit.workflows.quantify_result import Quantification

_NOTE = "SIMULATED.txt"
_STEPS = 7


@dataclass(frozen=True)
class Demo:
    """What regkit found, and what the simulator knows."""

    alignments: list[AlignedFiles]
    true_errors_um: list[float]
    scores: list[Quantification]
    true_ki67_percent: float


def run_demo(output_dir: StrPath, *, progress: Progress = no_progress) -> Demo:
    """Write an H&E, a Ki-67 and an IDH1 slide with a lesion outline into `output_dir`, and analyse them."""
    folder = Path(output_dir)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / _NOTE).exists():
        raise RegkitError("holds other files, which the demo could overwrite", "Give a new folder with -o", folder)
    write_bytes(folder / _NOTE, b"`regkit demo` simulated these slides, and replaces them when it runs again.\n")
    block = Block(seed=1, size_um=2500)
    he = Section(block, HE, mpp=0.5)
    stained = {
        "Ki67": Section(block, KI67, depth_um=4, mpp=0.5, rotation_deg=140, warp_um=25),
        "IDH1-R132H": Section(block, IDH1_MUTANT, depth_um=8, mpp=0.5, rotation_deg=-35, mirror=True, warp_um=25),
    }
    paths = []
    for name, section in {"HE": he, **stained}.items():
        paths.append(section.write(folder / f"{name}.svs"))
        progress(len(paths), _STEPS)
    lesion = folder / "HE.lesion.geojson"
    write_annotations(lesion, Annotations.of([he.lesion_outline()], [{"objectType": "annotation", "name": "Lesion"}]))

    alignments = align_to_folder(paths[0], paths[1:], folder)
    progress(_STEPS - len(stained), _STEPS)
    errors, scores = [], []
    for (name, section), aligned in zip(stained.items(), alignments, strict=True):
        alignment = aligned.alignment
        ours, theirs = he.landmarks(section)
        errors.append(float(np.median(np.hypot(*(alignment.to_moving(ours) - theirs).T))) * section.mpp)
        transfer(alignment, lesion, folder / f"{name}.lesion.geojson")
        scores.append(quantify(alignment.moving.path, name, folder / name, regions=lesion, alignment=aligned.path))
        progress(_STEPS - len(stained) + len(scores), _STEPS)
    ki67 = stained["Ki67"]
    return Demo(alignments, errors, scores, ki67.nuclei(ki67.lesion_outline()).percent_positive)
