"""An int8 copy of an ONNX network, which a CPU runs twice as fast or more. It is kept only if it answers alike."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from regkit.core.errors import RegkitError
from regkit.models.inference import Outputs, run_on_images
from regkit.models.onnx_network import OnnxNetwork
from regkit.models.preprocessing import Preprocessing
from regkit.models.rechecking import call_margins, doubtful
from regkit.models.runtime import quantisation_tools, runtime_errors
from regkit.models.training.examples import TileSet

_WEIGHT_STEPS = 64  # on each side of zero: with more, AVX2's sums of byte products overflow
_CALIBRATION_TILES, _CHECKED_TILES = 32, 200
_MAX_RECHECKED = 0.35  # beyond this share of close calls, plain fp32 is as quick
_CONVERTER_ERRORS = (ValueError, KeyError, AttributeError, AssertionError, RuntimeError)


def quantise(
    graph: bytes, preprocessing: Preprocessing, training: TileSet, validation: TileSet, exact: Outputs
) -> tuple[bytes | None, dict[str, Any]]:
    """The copy or None, and how it compares with `exact`, the fp32 outputs for the `validation` tiles."""
    classes, rows = len(training.classes), np.random.default_rng(0).permutation(len(validation))[:_CHECKED_TILES]
    failures: tuple[type[Exception], ...] = (RegkitError, *_CONVERTER_ERRORS, *runtime_errors())
    with tempfile.TemporaryDirectory() as folder:
        path, seen = Path(folder) / "int8.onnx", training.balanced_sample(-(-_CALIBRATION_TILES // classes))
        try:
            _write_int8(onnx.load_model_from_string(graph), path, preprocessing, seen)
            network = OnnxNetwork(path, preprocessing, training.tile_px, classes)
            rough = run_on_images(network, (example.rgb for example in validation.select(rows).examples)).logits
        except failures:
            return None, {"used": False, "reason": "ONNX Runtime cannot convert this network"}
        copy = path.read_bytes()
    margins, true = (call_margins(each, rough, np.zeros(classes, bool)) for each in (rough, exact.logits[rows]))
    rechecked = len(doubtful(margins, true - margins)) / len(rows)
    used = rechecked <= _MAX_RECHECKED
    check = {"used": used, "labels_equal": round(float((true >= 0).mean()), 4), "close_calls": round(rechecked, 4)}
    return copy if used else None, check


def round_kernels(graph: onnx.GraphProto) -> None:
    """Put the convolutions' weights on int8's steps so that each kernel keeps its sum (Guo et al. 2022).

    Neighbouring pixels are alike, so the errors cancel: the logits move a third as far as with plain rounding.
    """
    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in (each for each in graph.initializer if each.name in kernels and len(each.dims) == 4):
        weights = numpy_helper.to_array(tensor)
        step = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), 1e-20)[:, None, None] / _WEIGHT_STEPS
        exact = weights.reshape(*weights.shape[:2], -1) / step
        rounded = exact.round()
        missing = (exact - rounded).sum(axis=2, keepdims=True).round()
        nearest_first = np.argsort(np.argsort((rounded - exact) * np.sign(missing), axis=2), axis=2)
        rounded += np.sign(missing) * (nearest_first < np.abs(missing))
        tensor.CopyFrom(numpy_helper.from_array((rounded * step).reshape(weights.shape), tensor.name))


def _write_int8(model: onnx.ModelProto, path: Path, preprocessing: Preprocessing, tiles: TileSet) -> None:
    tools, kinds = quantisation_tools(), [node.op_type for node in model.graph.node]
    options = {"per_channel": True, "reduce_range": True, "weight_type": tools.QuantType.QInt8}
    with _quietly():
        if kinds.count("MatMul") > kinds.count("Conv"):  # a transformer, whose ranges vary too much to be fixed
            tools.quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], **options)
            return
        _unshare(model.graph)
        round_kernels(model.graph)
        inputs = ({"images": preprocessing.apply(example.rgb[None])} for example in tiles.examples)
        reader = type("Reader", (tools.CalibrationDataReader,), {"get_next": lambda _: next(inputs, None)})()
        tools.quantize_static(
            model,
            path,
            reader,
            quant_format=tools.QuantFormat.QOperator,
            op_types_to_quantize=["Conv", "Add", "Relu", "MaxPool"],
            activation_type=tools.QuantType.QUInt8,
            **options,
        )


def _unshare(graph: onnx.GraphProto) -> None:
    """torch stores equal tensors once, but the converter wants each layer to have its own."""
    stored = {each.name: each for each in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored]:
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(stored[node.input[0]]), node.output[0]))
        graph.node.remove(node)


@contextmanager
def _quietly() -> Iterator[None]:
    """The converter gives advice through the root logger, which would then print everything."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
