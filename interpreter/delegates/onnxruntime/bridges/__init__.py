"""The bridges, each of which translates one type of op to ONNX operators.

Importing a family's module registers its bridges. `common` says what a bridge must do.
"""

from flatlite.interpreter.delegates.onnxruntime.bridges import elementwise, layers, mediapipe, movement, reduction  # noqa: F401 (each registers its bridges)
from flatlite.interpreter.delegates.onnxruntime.bridges.common import BRIDGES as BRIDGES
from flatlite.interpreter.delegates.onnxruntime.bridges.common import OnnxBridge as OnnxBridge
