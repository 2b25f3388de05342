"""One bridge for each op type. Importing a family registers its bridges."""

from flatlite.interpreter.delegates.onnxruntime.bridges import elementwise, layers, mediapipe, movement, reduction  # noqa: F401 (each registers its bridges)
from flatlite.interpreter.delegates.onnxruntime.bridges.common import BRIDGES as BRIDGES
from flatlite.interpreter.delegates.onnxruntime.bridges.common import OnnxBridge as OnnxBridge
