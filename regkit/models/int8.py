"""An int8 copy of an ONNX network, which a CPU runs twice as fast. The caller checks that it answers alike."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from regkit.core.arrays import Array
from regkit.core.errors import RegkitError
from regkit.models.int8_convolutions import convolutions_in_int8
from regkit.models.int8_transformer import transformer_in_int8
from regkit.models.runtime import runtime_errors


def write_int8(
    graph: bytes, path: Path, inputs: Sequence[Array], *, steps: int, headroom: tuple[float, float] = (1, 1)
) -> None:
    """Raises a RegkitError if the network cannot be converted.

    Args:
        inputs: Prepared tiles, each a batch of one, which show how large the values in the network get.
        headroom: Factors on those ranges in the first layers and in the last, for tiles that are unlike real ones.
    """
    model = onnx.load_model_from_string(graph)
    kinds = [node.op_type for node in model.graph.node]
    failures: tuple[type[Exception], ...] = (ValueError, onnx.checker.ValidationError, *runtime_errors())
    try:
        if kinds.count("MatMul") > kinds.count("Conv"):
            copy = transformer_in_int8(model, inputs).SerializeToString()
        else:
            copy = convolutions_in_int8(model, inputs, steps, headroom).SerializeToString()
        onnx.checker.check_model(copy)
    except failures as error:
        raise RegkitError("this network cannot be converted to int8") from error
    path.write_bytes(copy)
