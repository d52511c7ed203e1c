"""A convolutional network in int8. Tensors stay bytes from layer to layer, each with a fixed range."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx.helper import make_node

from regkit.core.arrays import Array
from regkit.models.graph_values import Seen, readers_of, rebuilt, shared_scale, stored_values, watch

SAFE_STEPS, ALL_STEPS = 64, 127
"""Of a convolution's weight, on each side of zero. With all of them, AVX2's sums overflow now and then."""

_IN_BYTES = ("Conv", "Add", "Relu", "MaxPool")


def convolutions_in_int8(
    model: onnx.ModelProto, inputs: Sequence[Array], steps: int, headroom: tuple[float, float]
) -> onnx.ModelProto:
    """Each layer's output is offered both as floats and as bytes, and what no later layer takes is dropped."""
    graph, stored = model.graph, stored_values(model.graph)
    layers = [node for node in graph.node if node.op_type in _IN_BYTES]
    names = [name for node in layers for name in (*node.input, node.output[0]) if name not in stored]
    seen = watch(model, names, inputs, channel_axis=1)
    _even_out(graph, stored, seen)
    stored |= _ranges(graph, seen, headroom)
    nodes = [make_node("QuantizeLinear", _floats("images"), ["images/bytes"])]
    for node in graph.node:
        if (quick := _in_bytes(node, stored, seen, steps)) is None:
            nodes += [node, *(make_node("QuantizeLinear", _floats(each), _bytes(each)[:1]) for each in node.output)]
        else:
            nodes += [quick, make_node("DequantizeLinear", _bytes(node.output[0]), node.output)]
    return rebuilt(model, nodes, stored)


def round_kernels(weights: Array) -> Array:
    """A convolution's weights as int8, such that each kernel keeps its sum (Guo et al. 2022).

    Neighbouring pixels are alike, so the errors cancel: the outputs move a third as far as with plain rounding.
    """
    exact = weights.reshape(-1, weights[0, 0].size)
    rounded = exact.round()
    missing = np.einsum("ij->i", exact - rounded).round()
    while len(rows := np.flatnonzero(missing)):
        sign = np.sign(missing[rows])
        rounded[rows, ((exact[rows] - rounded[rows]) * sign[:, None]).argmax(axis=1)] += sign
        missing[rows] -= sign
    return rounded.clip(-ALL_STEPS, ALL_STEPS).astype(np.int8).reshape(weights.shape)


def _even_out(graph: onnx.GraphProto, stored: dict[str, Array], seen: dict[str, Seen]) -> None:
    """A tensor's channels share one range, in which the small ones drown. So the convolutions that make them enlarge
    them, and those that read them undo that (Nagel et al. 2019).

    Only in the first half of the network: a later channel may be silent on these tiles and large on others.
    """
    tied, early = {name: frozenset([name]) for name in seen}, set(list(seen)[1 : len(seen) // 2 + 1])
    for node in graph.node:
        if node.op_type in _IN_BYTES[1:] and {*node.input, *node.output} <= seen.keys():
            names = frozenset().union(*(tied[name] for name in (*node.input, *node.output)))
            tied |= dict.fromkeys(names, names)
    for names in dict.fromkeys(names for names in tied.values() if names <= early):
        edge = [node for node in graph.node if not names >= {*node.input, *node.output}]
        readers, makers = [n for n in edge if names & {*n.input}], [n for n in edge if names & {*n.output}]
        is_enclosed = readers and all(_is_convolution(node, stored) for node in readers + makers)
        widths = {len(seen[name].low) for name in names}
        if not is_enclosed or len(widths | {stored[node.input[1]].shape[1] for node in readers}) > 1:
            continue
        sizes = np.max([np.maximum(-seen[node.input[0]].low, seen[node.input[0]].high) for node in readers], axis=0)
        kernels = [np.abs(stored[node.input[1]]).max(axis=(2, 3)) for node in readers]
        weights = [np.sqrt(np.mean((each / (each.max(1, keepdims=True) + 1e-20)) ** 2, axis=0)) for each in kernels]
        scale = shared_scale(sizes, np.max(weights, axis=0))
        for node in readers:
            stored[node.input[1]] = stored[node.input[1]] * scale[:, None, None]
        for name in (name for node in makers for name in node.input[1:]):
            stored[name] = (stored[name].T / scale).T
        seen |= {name: Seen(seen[name].low / scale, seen[name].high / scale, seen[name].mean / scale) for name in names}


def _ranges(graph: onnx.GraphProto, seen: dict[str, Seen], headroom: tuple[float, float]) -> dict[str, Array]:
    """Each tensor's step and zero. Before a ReLU the range starts at zero, so that rounding does the ReLU's work."""
    readers, ranges = readers_of(graph), dict[str, Array]()
    for place, (name, values) in enumerate(seen.items()):
        room = 1 if name == "images" else np.interp((place / len(seen)) ** 4, (0, 0.6), headroom)
        low = 0 if {node.op_type for node in readers[name]} == {"Relu"} else min(values.low.min(), 0)
        step = (max(values.high.max(), 0) - low) / 255 or 1
        ranges[f"{name}/step"] = np.array(step * room, np.float32)
        ranges[f"{name}/zero"] = np.array(np.round(-low / step), np.uint8)
    return ranges


def _in_bytes(
    node: onnx.NodeProto, stored: dict[str, Array], seen: dict[str, Seen], steps: int
) -> onnx.NodeProto | None:
    """The layer's form that takes and gives bytes, if it has one. Its numbers are added to `stored`."""
    if node.op_type not in _IN_BYTES or len(node.output) > 1 or not {node.input[0], node.output[0]} <= seen.keys():
        return None
    source, (result, *scaling) = _bytes(node.input[0]), _bytes(node.output[0])
    if node.op_type == "Add" and node.input[1] in seen:
        return make_node("QLinearAdd", [*source, *_bytes(node.input[1]), *scaling], [result], domain="com.microsoft")
    if node.op_type == "MaxPool" or (node.op_type == "Relu" and not stored[source[2]]):
        stored.update(zip(scaling, (stored[name] for name in source[1:]), strict=True))
        quick = make_node("MaxPool" if node.op_type == "MaxPool" else "Identity", source[:1], [result])
    elif _is_convolution(node, stored):
        exact, values = stored[node.input[1]], seen[node.input[0]]
        is_dense = values.low.min() < 0  # without a ReLU, its bytes are seldom small and would often overflow
        bias = stored[node.input[2]] if len(node.input) > 2 else np.zeros(len(exact), np.float32)
        least = np.abs(bias) / stored[source[1]] / 2**30 + 1e-20  # a dead filter's bias has to fit 32 bits too
        step = np.maximum(np.abs(exact).max(axis=(1, 2, 3)) / (SAFE_STEPS if is_dense else steps), least)
        rounded = round_kernels(exact / step[:, None, None, None])
        if len(values.mean) == exact.shape[1]:  # the mean error of rounding goes into the bias
            means = values.mean.repeat(exact[0, 0].size)
            bias = bias + exact.reshape(len(step), -1) @ means - step * (rounded.reshape(len(step), -1) @ means)
        own = [f"{node.output[0]}/{part}" for part in ("weights", "weight steps", "weight zeros", "bias")]
        whole_bias = (bias / step / stored[source[1]]).round().astype(np.int32)
        stored.update(zip(own, (rounded, step, np.zeros(len(step), np.int8), whole_bias), strict=True))
        quick = make_node("QLinearConv", [*source, *own[:3], *scaling, own[3]], [result])
    else:
        return None
    quick.attribute.extend(node.attribute)
    return quick


def _is_convolution(node: onnx.NodeProto, stored: dict[str, Array]) -> bool:
    return node.op_type == "Conv" and set(node.input[1:]) <= stored.keys() and stored[node.input[1]].ndim == 4


def _bytes(name: str) -> list[str]:
    return [f"{name}/bytes", f"{name}/step", f"{name}/zero"]


def _floats(name: str) -> list[str]:
    return [name, *_bytes(name)[1:]]
