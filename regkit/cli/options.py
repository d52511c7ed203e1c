"""Options and exit statuses that several commands share."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

UNSURE = 3
"""Exit status: it ran, but the main answer is review, fail or undetermined."""

Mpp = Annotated[
    list[float] | None,
    typer.Option(
        "--mpp", metavar="UM", help="Pixel size of the inputs in µm: once for all, or once a slide, in order."
    ),
]
Force = Annotated[bool, typer.Option("--force", help="Use an alignment whose verdict is review.")]


def option(metavar: str, text: str, *names: str) -> Any:
    """An option with a value, in few enough letters for one line."""
    return typer.Option(*names, metavar=metavar, help=text)


def mpp_per_slide(given: Sequence[float] | None, slides: int) -> list[float | None]:
    """Spread `--mpp` over the slides."""
    if not given:
        return [None] * slides
    if len(given) not in (1, slides):
        raise typer.BadParameter(f"{len(given)} values for {slides} slides; give one, or one each", param_hint="--mpp")
    return [given[index % len(given)] for index in range(slides)]
