"""Image encoders in the format of Hugging Face's transformers, such as DINOv2 and Phikon."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from regkit.core.errors import RegkitError
from regkit.models.backbones import loading
from regkit.models.preprocessing import Preprocessing


def is_transformers_model(name: str) -> bool:
    """Whether a folder, or a hub repository, is in that format rather than timm's."""
    if ":" in name or name.startswith("timm/") or not ("/" in name or Path(name, "config.json").exists()):
        return False
    with loading(name):
        return "model_type" in _settings(name, "config.json")


class TransformersBackbone(nn.Module):
    """Gives a transformer's class token, or a CNN's pooled features. No code from the repository is run."""

    def __init__(self, name: str) -> None:
        super().__init__()
        from transformers import AutoModel
        from transformers.utils import logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        with loading(name):
            self.body, report = AutoModel.from_pretrained(name, trust_remote_code=False, output_loading_info=True)
            stated = _settings(name, "preprocessor_config.json")
            size = stated.get("crop_size") or stated["size"]
            self.tile_px: int = min(size.values()) if isinstance(size, dict) else size
            self.any_size = False
            self.preprocessing = Preprocessing("RGB", "NCHW", 255, stated["image_mean"], stated["image_std"])
        self.body = self.body.float()
        if hasattr(getattr(self.body, "pooler", None), "dense"):
            self.body.pooler = None  # a ViT's own pooler is often untrained
        if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.dense")):
            raise RegkitError(f"{name} has no weights for {missing[0]}", "Choose a pretrained image encoder")

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.body(pixel_values=images)
        tokens = outputs.last_hidden_state
        if tokens.ndim == 3 and any(name.endswith("cls_token") for name, _ in self.body.named_parameters()):
            return tokens[:, 0]
        return tokens.mean(dim=1 if tokens.ndim == 3 else (2, 3))


def _settings(name: str, file: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    return json.loads((Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))).read_bytes())
