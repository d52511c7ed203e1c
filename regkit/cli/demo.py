"""`regkit demo`."""

from pathlib import Path
from typing import Annotated

import typer

from regkit.cli.align import print_alignment
from regkit.cli.progress import progress_bar
from regkit.cli.quantify import print_scores


def demo(
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="A new folder.")] = Path("regkit-demo"),
) -> None:
    """Simulate a glioma case as SVS files, align it, carry the lesion across and score the stains."""
    from regkit.workflows.demo import run_demo

    print(f"Simulating three serial sections of a glioma in {output}", flush=True)
    with progress_bar("Demo") as progress:
        result = run_demo(output, progress=progress)
    for aligned, error_um in zip(result.alignments, result.true_errors_um, strict=True):
        print_alignment(aligned)
        print(f"  Simulated truth: the median error is {error_um:.1f} µm")
    for scores in result.scores:
        print_scores(scores)
    print(f"Simulated truth: Ki-67 in the lesion is {result.true_ki67_percent:.1f}%")
    print(f"Look at {result.alignments[0].overlay} first. The slides and the .geojson files open in QuPath.")
