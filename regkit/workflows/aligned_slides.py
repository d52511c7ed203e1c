"""Opening and aligning the slides of a study that measures on them."""

from collections.abc import Sequence
from contextlib import ExitStack

from regkit.core.errors import RegkitError
from regkit.core.files import StrPath
from regkit.registration.alignment import Alignment
from regkit.registration.case import PixelSizes, align_all
from regkit.slides.slide import Slide, opened
from regkit.workflows.align import align_to_folder


def open_slides(stack: ExitStack, sources: Sequence[Slide | StrPath], mpp: PixelSizes) -> list[Slide]:
    """Open until `stack` closes. Refuses a slide without a pixel size, before any work is done."""
    sizes = [mpp] * len(sources) if mpp is None or isinstance(mpp, int | float) else list(mpp)
    if len(sizes) != len(sources):
        raise RegkitError(f"there are {len(sizes)} pixel sizes for {len(sources)} slides", "Give one, or one each")
    slides = [stack.enter_context(opened(source, mpp=size)) for source, size in zip(sources, sizes, strict=True)]
    for slide in slides:
        slide.require_mpp()
    return slides


def aligned_to(fixed: Slide, moving: Sequence[Slide], output_dir: StrPath | None) -> list[Alignment]:
    """Each slide's alignment; with `output_dir`, its file and overlay are written there."""
    if output_dir is None or not moving:
        return align_all(fixed, moving) if moving else []
    sizes = [slide.mpp for slide in (fixed, *moving)]
    return [each.alignment for each in align_to_folder(fixed.path, [s.path for s in moving], output_dir, mpp=sizes)]
