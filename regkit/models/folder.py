"""A model is a folder: `model.json` beside its weights."""

import json
import zlib
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from regkit.core.errors import RegkitError
from regkit.core.files import StrPath, read_result, require_file, write_bytes, write_result

CARD_NAME = "model.json"
TILE_CLASSIFIER, ENCODER = "tile-classifier", "encoder"
UNKNOWN_MPP = 0.0
"""The `mpp` of a tile classifier or encoder that was trained on images without a pixel size. Its file says null."""

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class ModelCard:
    """What `model.json` holds.

    Attributes:
        architecture: Names the code that runs the weights.
        classes: In the order of the network's outputs.
        mpp: The pixel size it works at, in µm.
        tile_px: The side of the tiles it is given, margin apart.
        weights: The name of the weights file in the folder.
        trained_on: A sentence for people.
        preprocessing: How pixels become the network's input.
        cutoffs: Thresholds, which belong to these weights alone.
        settings: Whatever else the architecture needs, and how it was trained.
    """

    architecture: str
    classes: tuple[str, ...]
    mpp: float
    tile_px: int
    weights: str
    trained_on: str = ""
    preprocessing: dict[str, Any] = field(default_factory=dict)
    cutoffs: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelFolder:
    """A card, and the folder it was read from."""

    path: Path
    card: ModelCard

    @property
    def weights_path(self) -> Path:
        return self.path / self.card.weights

    @property
    def checksum(self) -> str:
        """Of all that decides the network's answers: the weights, and how tiles are cut and prepared for them."""
        card = self.card
        described = json.dumps([card.classes, card.mpp, card.tile_px, card.preprocessing, card.cutoffs], sort_keys=True)
        checksum = zlib.crc32(self.weights_path.read_bytes(), zlib.crc32(described.encode()))
        if (more := self.path / f"{card.weights}.data").is_file():  # where torch puts an ONNX file's weights
            checksum = zlib.crc32(more.read_bytes(), checksum)
        return f"{checksum:08x}"


def read_model(folder: StrPath) -> ModelFolder:
    """Read a model folder, given the folder or its `model.json`, and check that the weights are there."""
    folder = Path(folder)
    if folder.name == CARD_NAME:
        folder = folder.parent
    path = folder / CARD_NAME
    if not path.is_file():
        cause = f"is not a model folder: it has no {CARD_NAME}" if folder.exists() else "no such folder"
        raise RegkitError(cause, "Give the folder that `regkit train` wrote", folder)
    content = read_result(path, "model", format_version=_FORMAT_VERSION)
    content = {each.name: content[each.name] for each in fields(ModelCard) if each.name in content}
    for name, fault in _faults(content).items():
        raise RegkitError(f'"{name}" {fault}', "Correct it, or train the model again", path)
    content |= {"classes": tuple(content["classes"]), "mpp": content["mpp"] or UNKNOWN_MPP}
    model = ModelFolder(folder, ModelCard(**content))
    require_file(model.weights_path)
    return model


def refuse_other_model(folder: StrPath, *architectures: str) -> None:
    """Raise if training into `folder` would replace a model of another kind."""
    if (path := Path(folder) / CARD_NAME).is_file():
        found = read_result(path, "model", format_version=_FORMAT_VERSION).get("architecture")
        if found not in architectures:
            raise RegkitError(f"holds a {found} model, which would be lost", "Choose another output folder", folder)


def write_model(folder: StrPath, card: ModelCard, weights: bytes) -> ModelFolder:
    """Write the weights, then the card that makes the folder a model."""
    model = ModelFolder(Path(folder), card)
    write_bytes(model.weights_path, weights)
    write_result(model.path / CARD_NAME, asdict(card) | {"mpp": card.mpp or None}, format_version=_FORMAT_VERSION)
    return model


def _faults(content: dict[str, Any]) -> dict[str, str]:
    def is_number(value: Any) -> bool:
        return type(value) in (int, float)

    classes, mpp, tile_px, cutoffs = (content.get(name, {}) for name in ("classes", "mpp", "tile_px", "cutoffs"))
    is_unknown = mpp is None and content.get("architecture") in (TILE_CLASSIFIER, ENCODER)
    checks = {
        "architecture": (isinstance(content.get("architecture"), str), "a name"),
        "classes": (isinstance(classes, list) and all(isinstance(name, str) for name in classes), "a list of names"),
        "mpp": (is_unknown or (is_number(mpp) and 0.01 <= mpp <= 100), "a pixel size in µm, from 0.01 to 100"),
        "tile_px": (type(tile_px) is int and 1 <= tile_px <= 8192, "a whole number from 1 to 8192"),
        "weights": (isinstance(content.get("weights"), str), "a file name"),
        "preprocessing": (isinstance(content.get("preprocessing", {}), dict), "an object"),
        "cutoffs": (isinstance(cutoffs, dict) and all(map(is_number, cutoffs.values())), "an object of numbers"),
        "settings": (isinstance(content.get("settings", {}), dict), "an object"),
    }
    return {name: f"must be {wanted}" for name, (sound, wanted) in checks.items() if not sound}
