"""A torch module as a `Network`, at the quickest precision that the hardware really has."""

from contextlib import AbstractContextManager

import numpy as np
import torch
from torch import nn

from regkit.core.arrays import Array
from regkit.models.inference import Outputs
from regkit.models.preprocessing import Preprocessing

_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


def best_device() -> str:
    """The GPU, if there is one."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def fastest_dtype(device: str) -> torch.dtype:
    """bf16 only where there are instructions for it: emulated, it is several times slower than fp32."""
    if device == "cuda":
        capability = torch.cuda.get_device_capability()
        return torch.bfloat16 if capability >= (8, 0) else torch.float16 if capability >= (7, 0) else torch.float32
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: str, dtype: torch.dtype) -> AbstractContextManager:
    """Weights stay in fp32; convolutions and products run in `dtype`."""
    return torch.autocast(device, None if dtype == torch.float32 else dtype, enabled=dtype != torch.float32)


def as_input(rgb: Array, preprocessing: Preprocessing, device: str) -> torch.Tensor:
    """Normalised and channels-last. A GPU is sent bytes, a quarter of the traffic, and converts them itself."""
    pixels = torch.from_numpy(rgb)
    if device == "cuda":
        pixels = pixels.pin_memory().to(device, non_blocking=True)
    mean, std = (torch.tensor(values, device=device) for values in (preprocessing.mean, preprocessing.std))
    return ((pixels / preprocessing.divide_by - mean) / std).permute(0, 3, 1, 2)


class TorchNetwork:
    """See `Network`. The module takes RGB and gives features, or logits and features."""

    def __init__(self, module: nn.Module, preprocessing: Preprocessing, tile_px: int, *, exact: bool = False) -> None:
        self._device, self._preprocessing = best_device(), preprocessing
        self._dtype = torch.float32 if exact else fastest_dtype(self._device)
        self._module = module.eval().to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        on_gpu = self._device == "cuda"
        self.precision = f"{_NAMES[self._dtype]} on the {'GPU' if on_gpu else 'CPU'}"
        self.batch_size = int(np.clip((128 if on_gpu else 8) * (224 / tile_px) ** 2, 1, 256))
        # A second thread readies the next batch while the GPU works. On the CPU, torch has threads of its own.
        self.workers: int | None = 2 if on_gpu else 1

    def __call__(self, rgb: Array) -> Outputs:
        with torch.inference_mode(), mixed_precision(self._device, self._dtype):
            result = self._module(as_input(rgb, self._preprocessing, self._device))
            logits, features = result if isinstance(result, tuple) else (result[:, :0], result)
            return Outputs(logits.float().cpu().numpy(), features.float().cpu().numpy())
