"""The settings of `regkit train slides`, as a `recipe.toml` gives them. docs/train-slides.md describes each."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from regkit.core.errors import RegkitError

ARCHITECTURE = "slide-model"
INNER_FOLDS = 5

_SMALL = {"width": 128, "members": 5, "learning_rate": 2e-3}
_CLAM = {"width": 512, "members": 1, "learning_rate": 1e-3}
_VIT_WSI = {"width": 256, "members": 1, "learning_rate": 5e-4}
AGGREGATORS: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("mean", "max", "abmil", "abmil-plain"), _SMALL),
    **dict.fromkeys(("clam-sb", "clam-mb"), _CLAM),
    "wit": {"width": 256, "members": 1, "learning_rate": 5e-4},
    "wit-2m": {"width": 384, "members": 1, "learning_rate": 3e-4},
    "wit-5m": {"width": 608, "members": 1, "learning_rate": 2e-4},
    "wit-17m": {"width": 1152, "members": 1, "learning_rate": 1e-4},
    **dict.fromkeys(("vit-wsi", "vit-wsi-nograph"), _VIT_WSI),
}
"""What each takes for the settings that are left at 0."""

_OTHER_NAMES = {"abmil-gated": "abmil", "wit-1m": "wit", "vit-wsi-graph": "vit-wsi"}
_RANGES = {
    "width": (8, 4096),
    "members": (1, INNER_FOLDS),
    "learning_rate": (1e-7, 1),
    "folds": (2, 100),
    "repeats": (1, 100),
    "epochs": (1, 10_000),
    "patience": (1, 10_000),
    "batch": (1, 1024),
    "weight_decay": (0, 10),
    "dropout": (0, 0.9),
    "tile_dropout": (0, 0.9),
    "noise": (0, 5),
    "balance": (0, 1),
    "max_tiles": (16, 100_000),
    "reject": (0, 0.5),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Recipe:
    """A width, a number of members or a learning rate of 0 is left to the aggregator."""

    aggregator: str = "abmil"
    targets: list = field(default_factory=list)
    pretrain: str = ""
    folds: int = 5
    repeats: int = 1
    seed: int = 0
    width: int = 0
    members: int = 0
    learning_rate: float = 0.0
    epochs: int = 30
    patience: int = 5
    batch: int = 32
    weight_decay: float = 0.1
    dropout: float = 0.25
    tile_dropout: float = 0.25
    noise: float = 0.0
    balance: float = 1.0
    max_tiles: int = 16_384
    reject: float = 0.12

    def __post_init__(self) -> None:
        name = self.aggregator.strip().lower().replace("_", "-")
        object.__setattr__(self, "aggregator", _OTHER_NAMES.get(name, name))
        if self.aggregator not in AGGREGATORS:
            raise RegkitError(f"unknown aggregator {self.aggregator!r}", f"Use one of {', '.join(AGGREGATORS)}")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if not (math.isfinite(value) and low <= value <= high) and (value or name not in _SMALL):
                raise RegkitError(f"{name} is {value:g}", f"Give {low:g} to {high:.12g}")
        if self.width % 8:
            raise RegkitError(f"width is {self.width}", "Give a multiple of 8")
        if not all(isinstance(name, str) for name in self.targets):
            raise RegkitError("targets holds something that is no name", "Put each in quotes")

    def settled(self) -> "Recipe":
        """With the aggregator's own values in place of the zeros."""
        return replace(self, **{name: getattr(self, name) or own for name, own in AGGREGATORS[self.aggregator].items()})
