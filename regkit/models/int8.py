"""An int8 copy of an ONNX network, which a CPU runs twice as fast. The caller checks that it answers alike."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.models.runtime import open_session, quantisation_tools, runtime_errors

SAFE_STEPS, ALL_STEPS = 64, 127
"""Of a convolution's weight, on each side of zero. With all of them, AVX2's sums overflow now and then."""

_CONVERTER_ERRORS = (ValueError, KeyError, AttributeError, AssertionError, RuntimeError, RegkitError)
_STATIC = ("Conv", "Add", "Relu", "MaxPool")
_TRANSFORMER_TILES = 4
_PAIR_STEPS = 150  # two neighbouring weights together overflow only on bytes above 218


@dataclass(frozen=True, eq=False)
class _Seen:
    """Of each channel of a tensor, over some tiles."""

    low: Array
    high: Array
    mean: Array


def write_int8(
    graph: bytes, path: Path, inputs: Sequence[Array], *, steps: int, headroom: tuple[float, float] = (1, 1)
) -> None:
    """Raises a RegkitError if ONNX Runtime cannot convert the network.

    Args:
        inputs: Prepared tiles, each a batch of one, which show how large the values in the network get.
        headroom: Factors on those ranges in the first layers and in the last, for tiles that are unlike real ones.
    """
    model = onnx.load_model_from_string(graph)
    kinds = [node.op_type for node in model.graph.node]
    failures: tuple[type[Exception], ...] = (*_CONVERTER_ERRORS, *runtime_errors())
    try:
        _unshare(model.graph)
        if kinds.count("MatMul") > kinds.count("Conv"):
            _write_transformer(model, path, inputs[:: max(1, len(inputs) // _TRANSFORMER_TILES)])
        else:
            _write_convolutional(model, path, inputs, steps, headroom)
    except failures as error:
        path.unlink(missing_ok=True)
        raise RegkitError("ONNX Runtime cannot convert this network to int8") from error


def _write_convolutional(
    model: onnx.ModelProto, path: Path, inputs: Sequence[Array], steps: int, headroom: tuple[float, float]
) -> None:
    tools, overrides = quantisation_tools(), _fit_convolutions(model, path, inputs, steps, headroom)
    first = iter([{"images": inputs[0]}])  # the converter insists on a tile, though it is given every range
    with _quietly():
        tools.quantize_static(
            model,
            path,
            type("Reader", (tools.CalibrationDataReader,), {"get_next": lambda _: next(first, None)})(),
            quant_format=tools.QuantFormat.QOperator,
            op_types_to_quantize=list(_STATIC),
            per_channel=True,
            reduce_range=steps == SAFE_STEPS,
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )


def round_kernels(weights: Array, steps: int) -> Array:
    """A convolution's weights on int8's steps, such that each kernel keeps its sum (Guo et al. 2022).

    Neighbouring pixels are alike, so the errors cancel: the outputs move a third as far as with plain rounding.
    """
    step = np.maximum(np.abs(weights).max(axis=(1, 2, 3)), 1e-20)[:, None, None] / steps
    exact = weights.reshape(*weights.shape[:2], -1) / step
    rounded = exact.round()
    missing = (exact - rounded).sum(axis=2, keepdims=True).round()
    nearest_first = np.argsort(np.argsort((rounded - exact) * np.sign(missing), axis=2), axis=2)
    rounded += np.sign(missing) * (nearest_first < np.abs(missing))
    return (rounded * step).reshape(weights.shape)


def _fit_convolutions(
    model: onnx.ModelProto, path: Path, inputs: Sequence[Array], steps: int, headroom: tuple[float, float]
) -> dict[str, Any]:
    """Round the kernels, put the mean error of that into the biases, and return each tensor's range."""
    stored = {each.name: each for each in model.graph.initializer}
    nodes = [node for node in model.graph.node if node.op_type in _STATIC]
    convolutions = [node for node in nodes if node.op_type == "Conv" and node.input[1] in stored]
    names = [name for node in nodes for name in (*node.input, node.output[0]) if name not in stored]
    seen = _watch(model, path, names, inputs, channel_axis=1)
    overrides: dict[str, Any] = {}
    for node in convolutions:
        weights, source = numpy_helper.to_array(stored[node.input[1]]), seen.get(node.input[0])
        if weights.ndim != 4 or source is None:
            continue
        is_dense = source.low.min() < 0  # without a ReLU, its bytes are seldom small and would often overflow
        rounded = round_kernels(weights, SAFE_STEPS if is_dense else steps)
        if is_dense:
            overrides[node.input[1]] = [{"reduce_range": True, "axis": 0}]
        if len(node.input) > 2 and node.input[2] in stored and len(source.mean) == weights.shape[1]:
            bias = stored[node.input[2]]
            _store(bias, numpy_helper.to_array(bias) + (weights - rounded).sum(axis=(2, 3)) @ source.mean)
        _store(stored[node.input[1]], rounded)

    users: dict[str, set[str]] = {}
    for node in model.graph.node:
        for name in node.input:
            users.setdefault(name, set()).add(node.op_type)
    for place, (name, values) in enumerate(seen.items()):
        room = 1 if name == "images" else np.interp(place / len(seen), (0.2, 1), headroom)
        low = 0 if users.get(name) == {"Relu"} else min(values.low.min(), 0)
        overrides[name] = [{"rmin": np.float32(low * room), "rmax": np.float32(max(values.high.max(), 0) * room)}]
    return overrides


def _write_transformer(model: onnx.ModelProto, path: Path, inputs: Sequence[Array]) -> None:
    """Its ranges vary too much to be fixed, so they are found tile by tile.

    The size of its few huge channels is first shared with the weights (Xiao et al. 2023).
    """
    graph = model.graph
    stored, makers = {each.name: each for each in graph.initializer}, {n.output[0]: n for n in graph.node}
    products: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in stored and node.input[0] in makers:
            products.setdefault(node.input[0], []).append(node)
    sums = {n.input[1 - side]: n.input[side] for n in graph.node if n.op_type == "Add" for side in (0, 1)}
    for name, seen in _watch(model, path, list(products), inputs, channel_axis=-1).items():
        weights = [numpy_helper.to_array(stored[node.input[1]]) for node in products[name]]
        sizes = np.maximum(-seen.low, seen.high), np.max([np.abs(each).max(axis=1) for each in weights], axis=0)
        scale = np.sqrt(np.divide(*(each + 0.1 * each.mean() + 1e-12 for each in sizes))).astype(np.float32)
        graph.initializer.append(numpy_helper.from_array(1 / scale, f"{name}/scale"))
        scaling = helper.make_node("Mul", [name, f"{name}/scale"], [f"{name}/smooth"], f"{name}/smoothing")
        graph.node.insert([node.output[0] for node in graph.node].index(name) + 1, scaling)
        for node, exact in zip(products[name], (each * scale[:, None] for each in weights), strict=True):
            pairs = np.abs(exact[:-1:2] + exact[1::2]).max(axis=0, initial=1e-20)  # AVX2 adds these in 16 bits
            step = np.maximum(np.abs(exact).max(axis=0) / ALL_STEPS, pairs / _PAIR_STEPS)
            rounded = (exact / step).round().astype(np.int8)
            if (bias := stored.get(sums.get(node.output[0], ""))) and list(bias.dims) == [len(step)]:
                _store(bias, numpy_helper.to_array(bias) + seen.mean / scale @ (exact - rounded * step))
            stored[node.input[1]].CopyFrom(numpy_helper.from_array(rounded, node.input[1]))
            graph.initializer.append(numpy_helper.from_array(step.astype(np.float32), f"{node.output[0]}/step"))
            node.op_type, node.domain, node.input[0] = "DynamicQuantizeMatMul", "com.microsoft", scaling.output[0]
            node.input.append(f"{node.output[0]}/step")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)


def _watch(
    model: onnx.ModelProto, path: Path, names: Sequence[str], inputs: Sequence[Array], channel_axis: int
) -> dict[str, _Seen]:
    """What the float tensors among `names` hold as the network runs. `path` serves as a scratch file."""
    outputs, seen = model.graph.output, dict[str, _Seen]()
    count, names = len(outputs), list(dict.fromkeys(names))
    outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in {each.name for each in outputs})
    onnx.save(model, path)
    del outputs[count:]
    session = open_session(path)
    for batch in inputs:
        for name, values in zip(names, session.run(names, {"images": batch}), strict=True):
            if values.dtype == np.float32 and values.ndim > 1:
                axes = tuple(np.delete(np.arange(values.ndim), channel_axis))
                low, high, mean = values.min(axes), values.max(axes), values.mean(axes) / len(inputs)
                old = seen.get(name, _Seen(low, high, 0 * mean))
                seen[name] = _Seen(np.minimum(low, old.low), np.maximum(high, old.high), mean + old.mean)
    return seen


def _store(tensor: onnx.TensorProto, values: Array) -> None:
    tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))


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
