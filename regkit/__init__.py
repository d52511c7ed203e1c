"""Align serial H&E and IHC whole-slide images, carry annotations across, and measure stains.

Each name is imported on first use, so that a command pays only for what it runs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from regkit.core.errors import RegkitError as RegkitError
from regkit.core.version import __version__ as __version__

if TYPE_CHECKING:
    from regkit.models.classifier import load_classifier as load_classifier
    from regkit.models.encoders import load_encoder as load_encoder
    from regkit.models.encoders import tile_features as tile_features
    from regkit.registration.alignment import Alignment as Alignment
    from regkit.registration.case import align as align
    from regkit.registration.case import align_all as align_all
    from regkit.registration.transfer import transfer as transfer
    from regkit.registration.warping import WarpedSlide as WarpedSlide
    from regkit.registration.warping import tile_pairs as tile_pairs
    from regkit.registration.warping import warp as warp
    from regkit.slides.slide import Slide as Slide
    from regkit.stains.markers import Marker as Marker
    from regkit.workflows.classify import classify as classify
    from regkit.workflows.quantify import quantify as quantify
    from regkit.workflows.quantify import rescore as rescore
    from regkit.workflows.train_nuclei import finetune_nuclei as finetune_nuclei
    from regkit.workflows.train_nuclei import train_nuclei as train_nuclei

_HOMES = {
    "Alignment": "registration.alignment",
    "Slide": "slides.slide",
    "align": "registration.case",
    "align_all": "registration.case",
    "WarpedSlide": "registration.warping",
    "finetune_nuclei": "workflows.train_nuclei",
    "tile_pairs": "registration.warping",
    "train_nuclei": "workflows.train_nuclei",
    "transfer": "registration.transfer",
    "warp": "registration.warping",
    "quantify": "workflows.quantify",
    "rescore": "workflows.quantify",
    "Marker": "stains.markers",
    "classify": "workflows.classify",
    "load_classifier": "models.classifier",
    "load_encoder": "models.encoders",
    "tile_features": "models.encoders",
}
__all__ = ["RegkitError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regkit' has no attribute {name!r}")
    return getattr(import_module(f"regkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
