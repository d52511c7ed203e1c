"""timm's networks without their heads: from normalised images to one row of features each."""

import os
import pickle
from pathlib import Path
from typing import Any

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the hub client reads this as it loads

import timm
import torch
from safetensors import SafetensorError
from torch import nn

from regkit.core.errors import RegkitError
from regkit.core.files import require_file
from regkit.models.preprocessing import Preprocessing

PRETRAINED, RANDOM = "pretrained", "random"
"""Where weights come from, unless that is a file."""

_LOADING_ERRORS = (OSError, RuntimeError, ValueError, KeyError, EOFError, pickle.UnpicklingError, SafetensorError)


class Backbone(nn.Module):
    """A timm network, by its name there or on the Hugging Face hub.

    Args:
        weights: "pretrained", "random", or a local file of the same architecture, which is loaded weights-only.
        tile_px: The input's side, which a transformer has to know; by default the one it was pretrained at.
    """

    def __init__(self, name: str, weights: str = PRETRAINED, tile_px: int | None = None) -> None:
        super().__init__()
        self.body = _create(name, weights, {})
        config = self.body.pretrained_cfg
        self.tile_px: int = tile_px or config["input_size"][-1]
        if config.get("fixed_input_size") and self.tile_px != config["input_size"][-1]:
            self.body = _create(name, weights, {"img_size": self.tile_px})
        self.preprocessing = Preprocessing("RGB", "NCHW", 255, tuple(config["mean"]), tuple(config["std"]))
        if isinstance(self.body, timm.models.VGG):  # the features before its dense layers, which hold 120M weights
            self.body = nn.Sequential(self.body.features, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.body(images)


def _create(name: str, weights: str, options: dict[str, Any]) -> Any:
    source = name.removeprefix("timm/")
    source = f"hf-hub:{source}" if "/" in source and ":" not in source else source
    if ":" not in source and not timm.is_model(source):
        raise RegkitError(f"there is no backbone {name!r}", "Use a name from timm, such as resnet18, vgg19 or vgg19_bn")
    if weights not in (PRETRAINED, RANDOM):
        options = options | {"pretrained_cfg_overlay": {"file": str(require_file(Path(weights))), "custom_load": False}}
    try:
        return timm.create_model(source, pretrained=weights != RANDOM, num_classes=0, **options)
    except _LOADING_ERRORS as error:
        detail = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
        fix = "Check the name and the connection, or give a file with --weights FILE (to train, --weights random works)"
        raise RegkitError(f"the weights of {name} could not be loaded ({detail})", fix) from error
