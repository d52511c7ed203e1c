"""ONNX Runtime, with its telemetry off. Import it from nowhere else."""

import os
from importlib import import_module
from pathlib import Path
from typing import Any

from regkit.core.errors import RegkitError


def open_session(path: Path) -> Any:
    """An inference session that computes on the calling thread, so that the tile stream's threads can share it."""
    onnxruntime = _runtime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # it would plan, and keep, memory for each shape of tile
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except runtime_errors() as error:
        raise RegkitError("is not an ONNX network, or is damaged", "Copy or train the model again", path) from error


def quantisation_tools() -> Any:
    """`onnxruntime.quantization`, which needs the onnx package."""
    return import_module(f"{_runtime().__name__}.quantization")


def runtime_errors() -> tuple[type[Exception], ...]:
    """What ONNX Runtime raises, which has no common base."""
    state = _runtime().capi.onnxruntime_pybind11_state
    names = ("Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NotImplemented", "RuntimeException")
    return tuple(getattr(state, name) for name in names)


def _runtime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the official wheels report usage unless this is set before they load
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime
