"""The ONNX Runtime delegate, which brings its execution providers. It needs the `onnxruntime` extra."""

import os

from flatlite.base.errors import DelegateError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as ONNX Runtime loads; its API could only act later

try:
    from flatlite.interpreter.delegates.onnxruntime.delegate import OnnxRuntime
    from flatlite.interpreter.delegates.onnxruntime.graph import OnnxGraph
except ImportError as error:
    raise DelegateError(
        f"the onnxruntime delegate cannot be loaded ({error}); run pip install '.[onnxruntime]' in a clone of flatlite"
    ) from error

__all__ = ["OnnxGraph", "OnnxRuntime"]
