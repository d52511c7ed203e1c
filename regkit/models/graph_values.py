"""The numbers in an ONNX network: those that it stores, and those that pass through it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx
from onnx import numpy_helper

from regkit.core.arrays import Array
from regkit.core.parallel import run_ahead
from regkit.models.runtime import open_session


@dataclass(frozen=True, eq=False)
class Seen:
    """Of each channel of a tensor, over some tiles."""

    low: Array
    high: Array
    mean: Array


def watch(model: onnx.ModelProto, names: Sequence[str], inputs: Sequence[Array], channel_axis: int) -> dict[str, Seen]:
    """What the float tensors among `names` hold as the network runs."""
    outputs = model.graph.output
    count, names = len(outputs), list(dict.fromkeys(names))
    outputs.extend(onnx.ValueInfoProto(name=name) for name in names if name not in {each.name for each in outputs})
    session = open_session(model.SerializeToString())
    del outputs[count:]

    def look(batch: Array) -> dict[str, Seen]:
        seen = {}
        for name, values in zip(names, session.run(names, {"images": batch}), strict=True):
            if values.dtype == np.float32 and values.ndim > 1:
                axes = tuple(np.delete(np.arange(values.ndim), channel_axis))
                seen[name] = Seen(values.min(axes), values.max(axes), values.mean(axes) / len(inputs))
        return seen

    def joined(one: Seen, other: Seen) -> Seen:
        return Seen(np.minimum(one.low, other.low), np.maximum(one.high, other.high), one.mean + other.mean)

    with run_ahead(look, inputs, 2) as futures:  # each holds all of a tile's tensors
        tiles = [future.result() for future in futures]
    return {name: reduce(joined, (tile[name] for tile in tiles)) for name in tiles[0]}


def stored_values(graph: onnx.GraphProto) -> dict[str, Array]:
    """By name. torch stores equal tensors once, and copies them with Identity nodes."""
    stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            stored[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
    return stored


def rebuilt(model: onnx.ModelProto, nodes: Sequence[onnx.NodeProto], stored: dict[str, Array]) -> onnx.ModelProto:
    """With the model's inputs and outputs, and those of `nodes` and `stored` that the outputs need."""
    needed, kept = {each.name for each in model.graph.output}, []
    for node in reversed(nodes):
        if needed.intersection(node.output) and node.output[0] not in stored:
            needed.update(node.input)
            kept.append(node)
    tensors = [numpy_helper.from_array(np.asarray(values), name) for name, values in stored.items() if name in needed]
    graph = onnx.helper.make_graph(kept[::-1], "int8", model.graph.input, model.graph.output, tensors)
    operators = [*model.opset_import, onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, opset_imports=operators, ir_version=model.ir_version)


def readers_of(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto]]:
    """The nodes that take each tensor. An output of the graph counts as read by an empty node."""
    readers = defaultdict(list, {each.name: [onnx.NodeProto()] for each in graph.output})
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    return readers


def shared_scale(sizes: Array, weights: Array) -> Array:
    """What to divide each channel by, and multiply its weights by, so that neither has a few huge ones."""
    return np.sqrt(np.divide(*(each + 0.1 * each.mean() + 1e-12 for each in (sizes, weights)))).astype(np.float32)
