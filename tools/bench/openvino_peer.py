"""OpenVINO as a rival. Only the process that times it imports this module."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

TYPE_NAMES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}


class OpenVino:
    """A .tflite file in OpenVINO's CPU plugin, tuned for latency.

    With a `precision` of "float32" it is held to that. With "bfloat16" it keeps its own default, which is the narrowest
    float that the CPU is quick at.
    """

    def __init__(self, threads: int, precision: str, model_path: str = "", model_content: bytes = b"") -> None:
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]  # importing it sends telemetry
        import openvino

        self._core = openvino.Core()
        self._path = model_path
        self._content = model_content
        self._settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        if precision == "float32":
            self._settings["INFERENCE_PRECISION_HINT"] = "f32"

    def make_call(self, inputs: Sequence[Any]) -> Callable[[], object]:
        """Compile the model for these inputs, in its own order, and give a function that runs it and copies outputs."""
        try:
            model = self._read()
            model.reshape({number: list(x.shape) for number, x in enumerate(inputs)})
            self._compiled = self._core.compile_model(model, "CPU", self._settings)
        except Exception as error:
            raise RuntimeError(_cause(error)) from None
        request = self._compiled.create_infer_request()
        return lambda: request.infer(inputs, share_inputs=True)

    def _read(self) -> Any:
        """The model. OpenVINO knows this format only by a file's suffix, so any other source is copied."""
        if self._path.endswith(".tflite"):
            return self._core.read_model(self._path)
        with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = Path(folder, "model.tflite")
            copy.write_bytes(self._content or Path(self._path).read_bytes())
            return self._core.read_model(copy)

    def precision(self) -> str:
        """The type in which the compiled model multiplies floats."""
        name: str = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return TYPE_NAMES.get(name, name)


def _cause(error: Exception) -> str:
    """One of OpenVINO's messages as one line, without those that only name a place in its source."""
    lines = [line for line in str(error).splitlines() if not line.startswith(("Exception from ", "Check '"))]
    return " ".join(" ".join(lines).split()) or repr(error)
