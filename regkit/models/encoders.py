"""Tile features from a pretrained network, or from a classifier trained here."""

from dataclasses import dataclass
from pathlib import Path

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.core.extras import optional_imports
from regkit.core.files import StrPath
from regkit.core.grid import TileGrid
from regkit.core.progress import Progress, no_progress
from regkit.core.raster import Raster
from regkit.models.classifier import load_classifier
from regkit.models.folder import CARD_NAME
from regkit.models.inference import MIN_TISSUE, Network, network_grid, run_on_slide
from regkit.slides.glassless import checked_for_glass
from regkit.slides.slide import Slide, check_mpp, opened
from regkit.slides.tissue import find_tissue

DEFAULT_MPP = 0.5
"""For an encoder that has no pixel size of its own."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """A loaded network, the side of its tiles, and the pixel size that it was trained at if that is known."""

    name: str
    network: Network
    tile_px: int
    mpp: float | None


@dataclass(frozen=True, eq=False)
class TileFeatures:
    """Float32 `features`, a row for each tile of `grid`, cut at `mpp` µm a pixel; and the tiles that were damaged."""

    grid: TileGrid
    features: Array
    mpp: float
    unreadable: TileGrid


def load_encoder(name: Encoder | StrPath, *, weights: StrPath | None = None, exact: bool = False) -> Encoder:
    """A tile classifier's folder, which needs no torch, or a name or folder that timm or transformers loads.

    Args:
        name: Such as "resnet18", "hf-hub:timm/resnet50.tv_in1k" or "facebook/dinov2-small".
        weights: A local file for a timm architecture, instead of a download.
        exact: Run in fp32.
    """
    if isinstance(name, Encoder):
        return name
    name = str(name)
    if (Path(name) / CARD_NAME).exists():
        classifier = load_classifier(name)
        card = classifier.model.card
        return Encoder(name, classifier.network(exact=exact), card.tile_px, card.mpp or None)
    with optional_imports(f"the encoder {name}"):
        from regkit.models.backbones import PRETRAINED, Backbone
        from regkit.models.torch_network import TorchNetwork
        from regkit.models.transformers_backbone import TransformersBackbone, is_transformers_model

        backbone: Backbone | TransformersBackbone
        if weights is None and is_transformers_model(name):
            backbone = TransformersBackbone(name)
        else:
            backbone = Backbone(name, PRETRAINED if weights is None else str(Path(weights).absolute()))
    network = TorchNetwork(backbone, backbone.preprocessing, backbone.tile_px, exact=exact)
    return Encoder(name, network, backbone.tile_px, None)


def tile_features(
    slide: Slide | StrPath,
    encoder: Encoder | StrPath,
    *,
    mpp: float | None = None,
    target_mpp: float | None = None,
    tissue: Raster | None = None,
    min_tissue: float = MIN_TISSUE,
    progress: Progress = no_progress,
) -> TileFeatures:
    """Features of each tile of tissue.

    Args:
        mpp: The slide's pixel size, if it states none or a wrong one.
        target_mpp: The pixel size to cut tiles at. By default the encoder's own, or else 0.5 µm.
        tissue: A mask to use instead of the slide's tissue.
        min_tissue: The share of a tile that the mask has to cover.
    """
    if target_mpp is not None:
        check_mpp(target_mpp)
    with opened(slide, mpp=mpp) as slide:
        slide.require_mpp()
        encoder = load_encoder(encoder)
        tissue = tissue or checked_for_glass(slide, find_tissue(slide)).mask
        target_mpp = target_mpp or encoder.mpp or DEFAULT_MPP
        grid = network_grid(slide, tissue, mpp=target_mpp, tile_px=encoder.tile_px, min_tissue=min_tissue)
        if not len(grid):
            cause = f"no tile of {target_mpp * encoder.tile_px:.0f} µm is filled with tissue"
            raise RegkitError(cause, "Check the slide and its pixel size, or use smaller tiles", slide.path)
        found = run_on_slide(encoder.network, slide, grid, progress=progress)
        if not found.features.size:
            raise RegkitError("gives no tile features", 'Export it with an output named "features"', encoder.name)
        return TileFeatures(found.grid, found.features, grid.downsample * slide.require_mpp(), found.unreadable)
