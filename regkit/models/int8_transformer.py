"""A transformer whose weights are int8. Its ranges vary too much to be fixed, so they are found tile by tile."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import onnx
from onnx.helper import make_node

from regkit.core.arrays import Array
from regkit.models.graph_values import readers_of, rebuilt, shared_scale, stored_values, watch

_TILES = 4
_STEPS = 127
_PAIR_STEPS = 150  # two neighbouring weights together overflow only on bytes above 218
_TOKEN_BY_TOKEN = ("LayerNormalization", "MatMul", "Add", "Mul", "Div", "Erf", "Sigmoid", "Tanh")


def transformer_in_int8(model: onnx.ModelProto, inputs: Sequence[Array]) -> onnx.ModelProto:
    """The size of its few huge channels is first shared with the weights (Xiao et al. 2023)."""
    graph, stored = model.graph, stored_values(model.graph)
    _keep_to_class_token(graph, stored)
    readers, makers = readers_of(graph), {node.output[0]: node for node in graph.node}
    products: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if _is_product(node, stored) and node.input[0] in makers:
            products.setdefault(node.input[0], []).append(node)
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for name, seen in watch(model, list(products), inputs[:: max(1, len(inputs) // _TILES)], channel_axis=-1).items():
        weights = [stored[node.input[1]] for node in products[name]]
        largest = np.max([np.abs(each).max(axis=1) for each in weights], axis=0)
        scale, maker, smooth = shared_scale(np.maximum(-seen.low, seen.high), largest), makers[name], f"{name}/smooth"
        if maker.op_type == "LayerNormalization" and set(maker.input[1:]) <= stored.keys():
            stored |= {f"{smooth}/{each}": stored[each] / scale for each in maker.input[1:]}
            smoothing = make_node(
                maker.op_type, [maker.input[0], *(f"{smooth}/{n}" for n in maker.input[1:])], [smooth]
            )
            smoothing.attribute.extend(maker.attribute)
        else:
            stored[f"{smooth}/scale"] = 1 / scale
            smoothing = make_node("Mul", [name, f"{smooth}/scale"], [smooth])
        replaced.setdefault(name, [maker]).append(smoothing)
        for node, exact in zip(products[name], (each * scale[:, None] for each in weights), strict=True):
            pairs = np.abs(exact[:-1:2] + exact[1::2]).max(axis=0, initial=1e-20)  # AVX2 adds these in 16 bits
            step = np.maximum(np.abs(exact).max(axis=0) / _STEPS, pairs / _PAIR_STEPS)
            rounded, result = (exact / step).round().astype(np.int8), node.output[0]
            bias = seen.mean / scale @ (exact - rounded * step)  # the mean error of rounding
            while found := _next_vector(result, readers[result], stored, len(step)):
                kind, vector, result = found
                step, bias = (step, bias + vector) if kind == "Add" else (step * vector, bias * vector)
            own = [f"{result}/{part}" for part in ("weights", "step", "bias")]
            stored.update(zip(own, (rounded, step.astype(np.float32), bias.astype(np.float32)), strict=True))
            product = make_node(
                "DynamicQuantizeMatMul", [smooth, *own[:2], "", own[2]], [result], domain="com.microsoft"
            )
            replaced[result] = [product, *replaced.get(result, [])[1:]]
    return rebuilt(model, [each for node in graph.node for each in replaced.get(node.output[0], [node])], stored)


def _keep_to_class_token(graph: onnx.GraphProto, stored: dict[str, Array]) -> None:
    """If only the first token is read in the end, drop the others once the last attention has had them."""
    readers, nodes = readers_of(graph), [copy(node) for node in graph.node]
    narrow = {
        node.output[0]
        for node in nodes
        if node.op_type == "Gather"
        and [each.i for each in node.attribute] == [1]
        and np.array_equal(stored.get(node.input[1], ()), 0)
        and any(each.op_type == "LayerNormalization" and each.output[0] == node.input[0] for each in nodes)
    }
    for node in reversed(nodes):
        is_tokenwise = node.op_type in _TOKEN_BY_TOKEN and (node.op_type != "MatMul" or _is_product(node, stored))
        if is_tokenwise and {bool(narrow & {*each.output}) for each in readers[node.output[0]]} == {True}:
            narrow.add(node.output[0])
    changed = [make_node("Constant", [], [f"token/{value}"], value_ints=[value]) for value in (0, 1)]
    for node in nodes:
        for side, name in enumerate(node.input if node.output[0] in narrow else ()):
            if name not in narrow and name not in stored:
                node.input[side] = f"{node.output[0]}/token {side}"
                changed.append(make_node("Slice", [name, "token/0", "token/1", "token/1"], [node.input[side]]))
        changed.append(node)
    del graph.node[:]
    graph.node.extend(changed)


def _is_product(node: onnx.NodeProto, stored: dict[str, Array]) -> bool:
    return node.op_type == "MatMul" and node.input[1] in stored and stored[node.input[1]].ndim == 2


def _next_vector(
    name: str, readers: Sequence[onnx.NodeProto], stored: dict[str, Array], length: int
) -> tuple[str, Array, str] | None:
    """If a tensor is only added to a stored vector or multiplied by one: which, the vector, and the result's name."""
    if len(readers) == 1 and readers[0].op_type in ("Add", "Mul"):
        for other in set(readers[0].input) - {name}:
            if other in stored and stored[other].shape == (length,):
                return readers[0].op_type, stored[other], readers[0].output[0]
    return None
