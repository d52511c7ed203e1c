"""The settings of `regkit train slides`, as a `recipe.toml` gives them. docs/train-slides.md describes each."""

from dataclasses import dataclass, field, replace
from typing import Any

from regkit.core.errors import RegkitError
from regkit.models.recipes import check_ranges

ARCHITECTURE = "slide-model"
INNER_FOLDS = 5

OWN = -1
"""The value of a setting that is left to the aggregator."""

_SMALL = {"width": 128, "members": 5, "learning_rate": 4e-3, "shrink": 0.25, "dropout": 0.5, "tile_loss": 0.5}
_LARGE = {"width": 256, "members": 1, "learning_rate": 1e-3, "shrink": 0.1, "dropout": 0.25, "tile_loss": 0.0}
AGGREGATORS: dict[str, dict[str, Any]] = {
    "mean": _SMALL,
    "max": _SMALL | {"tile_loss": 0.0, "dropout": 0.25},
    "abmil": _SMALL,
    "abmil-plain": _SMALL,
    "clam-sb": _LARGE | {"width": 512},
    "clam-mb": _LARGE | {"width": 512},
    "wit": _LARGE,
    "wit-2m": _LARGE | {"width": 384, "learning_rate": 6e-4},
    "wit-5m": _LARGE | {"width": 608, "learning_rate": 4e-4},
    "wit-17m": _LARGE | {"width": 1152, "learning_rate": 2e-4},
    "vit-wsi": _LARGE,
    "vit-wsi-nograph": _LARGE,
}

_WITH_TILE_LOSS = ("mean", "abmil", "abmil-plain", "vit-wsi", "vit-wsi-nograph")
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
    "shrink": (0, 0.9),
    "dropout": (0, 0.9),
    "tile_dropout": (0, 0.9),
    "tile_loss": (0, 1),
    "balance": (0, 1),
    "max_tiles": (16, 100_000),
    "reject": (0, 0.5),
    "seed": (0, 2**32),
}


@dataclass(frozen=True)
class Recipe:
    """How a slide model is trained and tested."""

    aggregator: str = "abmil"
    targets: list = field(default_factory=list)
    pretrain: str = ""
    folds: int = 5
    repeats: int = 1
    seed: int = 0
    width: int = OWN
    members: int = OWN
    learning_rate: float = OWN
    epochs: int = 30
    patience: int = 5
    batch: int = 32
    shrink: float = OWN
    dropout: float = OWN
    tile_loss: float = OWN
    tile_dropout: float = 0.6
    balance: float = 1.0
    max_tiles: int = 16_384
    reject: float = 0.12

    def __post_init__(self) -> None:
        name = self.aggregator.strip().lower().replace("_", "-")
        object.__setattr__(self, "aggregator", _OTHER_NAMES.get(name, name))
        if self.aggregator not in AGGREGATORS:
            raise RegkitError(f"unknown aggregator {self.aggregator!r}", f"Use one of {', '.join(AGGREGATORS)}")
        check_ranges(self, _RANGES, _SMALL, OWN)
        if self.tile_loss > 0 and self.aggregator not in _WITH_TILE_LOSS:
            raise RegkitError(f"{self.aggregator} has no tile_loss", "Leave that setting out")
        if self.width != OWN and self.width % 8:
            raise RegkitError(f"width is {self.width}", "Give a multiple of 8")
        if not all(isinstance(name, str) for name in self.targets):
            raise RegkitError("targets holds something that is no name", "Put each in quotes")

    @property
    def uses_coordinates(self) -> bool:
        return self.aggregator.startswith("wit") or self.aggregator == "vit-wsi"

    def settled(self) -> "Recipe":
        """With the aggregator's own values in place of OWN."""
        own = AGGREGATORS[self.aggregator]
        return replace(self, **{name: value for name, value in own.items() if getattr(self, name) == OWN})
