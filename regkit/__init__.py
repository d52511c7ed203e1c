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
    from regkit.models.tile_features import tile_features as tile_features
    from regkit.registration.alignment import Alignment as Alignment
    from regkit.registration.case import align as align
    from regkit.registration.case import align_all as align_all
    from regkit.registration.transfer import transfer as transfer
    from regkit.registration.warping import WarpedSlide as WarpedSlide
    from regkit.registration.warping import tile_pairs as tile_pairs
    from regkit.registration.warping import warp as warp
    from regkit.slides.cohort import read_cohort as read_cohort
    from regkit.slides.slide import Slide as Slide
    from regkit.stains.markers import Marker as Marker
    from regkit.weak.feature_files import read_bag as read_bag
    from regkit.workflows.batch import Runner as Runner
    from regkit.workflows.batch_commands import batch_align as batch_align
    from regkit.workflows.batch_commands import batch_classify as batch_classify
    from regkit.workflows.batch_commands import batch_quantify as batch_quantify
    from regkit.workflows.batch_embed import batch_embed as batch_embed
    from regkit.workflows.calibrate import calibrate as calibrate
    from regkit.workflows.classify import classify as classify
    from regkit.workflows.cluster import cluster as cluster
    from regkit.workflows.correlate import correlate as correlate
    from regkit.workflows.crosscheck import crosscheck as crosscheck
    from regkit.workflows.discover import discover as discover
    from regkit.workflows.embed import embed as embed
    from regkit.workflows.explain import explain as explain
    from regkit.workflows.patterns import patterns as patterns
    from regkit.workflows.predict import predict as predict
    from regkit.workflows.quantify import quantify as quantify
    from regkit.workflows.quantify import rescore as rescore
    from regkit.workflows.subclassify import subclassify as subclassify
    from regkit.workflows.survey import survey as survey
    from regkit.workflows.train_encoder import train_encoder as train_encoder
    from regkit.workflows.train_nuclei import finetune_nuclei as finetune_nuclei
    from regkit.workflows.train_nuclei import train_nuclei as train_nuclei
    from regkit.workflows.train_slides import train_slides as train_slides
    from regkit.workflows.train_tiles import train_tiles as train_tiles
    from regkit.workflows.view import view as view

_HOMES = {
    "view": "workflows.view",
    "subclassify": "workflows.subclassify",
    "correlate": "workflows.correlate",
    "cluster": "workflows.cluster",
    "batch_align": "workflows.batch_commands",
    "batch_classify": "workflows.batch_commands",
    "batch_quantify": "workflows.batch_commands",
    "Runner": "workflows.batch",
    "read_cohort": "slides.cohort",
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
    "calibrate": "workflows.calibrate",
    "classify": "workflows.classify",
    "train_slides": "workflows.train_slides",
    "predict": "workflows.predict",
    "train_tiles": "workflows.train_tiles",
    "crosscheck": "workflows.crosscheck",
    "discover": "workflows.discover",
    "explain": "workflows.explain",
    "patterns": "workflows.patterns",
    "survey": "workflows.survey",
    "load_classifier": "models.classifier",
    "embed": "workflows.embed",
    "batch_embed": "workflows.batch_embed",
    "read_bag": "weak.feature_files",
    "train_encoder": "workflows.train_encoder",
    "load_encoder": "models.encoders",
    "tile_features": "models.tile_features",
}
__all__ = ["RegkitError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'regkit' has no attribute {name!r}")
    return getattr(import_module(f"regkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
