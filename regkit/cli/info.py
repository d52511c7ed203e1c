"""`regkit info`."""

from pathlib import Path
from typing import Annotated

import typer

from regkit.cli.options import Mpp, mpp_per_slide


def info(slide: Annotated[Path, typer.Argument(help="A slide or image.")], mpp: Mpp = None) -> None:
    """Show a slide's format, size, pixel size, scanned area and pyramid."""
    from regkit.slides.slide import Slide

    with Slide(slide, mpp=mpp_per_slide(mpp, 1)[0]) as scan:
        last = scan.levels[-1]
        scan.read_region(scan.bounds[:2], (1, 1), downsample=last.downsample_xy[0])  # proves that it decodes
    width, height = scan.size
    if scan.mpp:
        pixel = f"{scan.mpp:.4g} µm ({width * scan.mpp / 1000:.3g} × {height * scan.mpp / 1000:.3g} mm)"
    else:
        claim = f" (the file's {scan.stated_mpp:.4g} µm is not plausible)" if scan.stated_mpp else ""
        pixel = f"unknown{claim}; alignment works without one, measuring needs --mpp"
    rows = {
        "file": slide,
        "format": scan.format,
        "size": f"{width} × {height} px",
        "pixel size": pixel,
        "bounds": "x={}, y={}, {} × {} px".format(*scan.bounds),
        "levels": ", ".join("{} × {}".format(*level.size) for level in scan.levels),
    }
    for name, value in rows.items():
        print(f"{name:<11} {value}")
