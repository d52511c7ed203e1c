"""The commonest ResNets as ONNX, straight from their weights.

Importing torch and exporting them would take as long as embedding a biopsy. Tests hold these graphs to timm's networks.
"""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from regkit.core.arrays import Array
from regkit.models.onnx_network import FEATURES
from regkit.models.preprocessing import Preprocessing
from regkit.models.presets import IMAGENET, PRESETS

TILE_PX = 224
PREPROCESSING = Preprocessing("RGB", "NCHW", 255, *IMAGENET)

_EPSILON = 1e-5


def repository_of(name: str) -> str | None:
    """Where timm takes the weights of this encoder from; None if it is not one of these."""
    if name in PRESETS:
        return PRESETS[name].repository if PRESETS[name].pooling == "third stage" else None
    found = re.fullmatch(r"(?:timm/)?(resnet(?:18|34|50))(\.(?:a1|tv)_in1k)?", name)
    return found and f"timm/{found[1]}{found[2] or '.a1_in1k'}"


def hub_weights(name: str) -> dict[str, Array] | None:
    """The layers that the encoder uses. None for another encoder, or if they cannot be had: timm then says why."""
    if not (repository := repository_of(name)):
        return None
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the hub client reads this as it loads
    try:
        from huggingface_hub import hf_hub_download
        from safetensors import SafetensorError
        from safetensors.numpy import load_file
    except ImportError:
        return None
    try:
        weights = load_file(hf_hub_download(repository, "model.safetensors"))
    except (OSError, RuntimeError, ValueError, SafetensorError):
        return None
    unused = ("fc.", "layer4.") if name in PRESETS else "fc."
    return {key: each for key, each in weights.items() if each.ndim and not key.startswith(unused)}


def resnet_graph(weights: Mapping[str, Array], side: int) -> bytes:
    """From one tile, "images", to the mean of the last stage that there are weights for."""
    from onnx import NodeProto, TensorProto, helper, numpy_helper

    nodes, tensors = list[NodeProto](), list[TensorProto]()

    def add(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"{kind} {len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def convolve(source: str, name: str, norm: str, stride: int) -> str:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _EPSILON)
        kernels = weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        tensors.extend([numpy_helper.from_array(kernels, name), numpy_helper.from_array(bias, norm)])
        return add("Conv", source, name, norm, strides=[stride] * 2, pads=[kernels.shape[2] // 2] * 4)

    maps = add("Relu", convolve("images", "conv1", "bn1", 2))
    maps = add("MaxPool", maps, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in sorted({key.partition(".conv")[0] for key in weights if ".conv" in key}):
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        depth, shortcut = 3 if f"{block}.conv3.weight" in weights else 2, maps
        for step in range(1, depth + 1):
            maps = convolve(maps, f"{block}.conv{step}", f"{block}.bn{step}", stride if step == depth - 1 else 1)
            maps = add("Relu", maps) if step < depth else maps
        if f"{block}.downsample.0.weight" in weights:
            shortcut = convolve(shortcut, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        maps = add("Relu", add("Add", maps, shortcut))
    pooled = add("GlobalAveragePool", maps)
    nodes.append(helper.make_node("Flatten", [pooled], [FEATURES]))
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, (1, 3, side, side))
    features = helper.make_tensor_value_info(FEATURES, TensorProto.FLOAT, (1, None))
    graph = helper.make_graph(nodes, "resnet", [images], [features], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
