"""The options for loading a `CompiledModel`, as in LiteRT's `options`.

Only the accelerators, `num_threads` and `kernel_mode` have an effect.
"""

from dataclasses import dataclass
from enum import IntEnum
from types import SimpleNamespace
from typing import Self

from flatlite.hardware_accelerator import HardwareAccelerator

__all__ = [
    "CpuKernelMode", "CpuOptions", "GpuOptions", "HardwareAccelerator", "IntelOpenVinoOptions", "Options",
    "QualcommOptions",
]  # fmt: skip


class CpuKernelMode(IntEnum):
    """Which kernels run on the CPU.

    `REFERENCE` selects the NumPy ops alone. The others all add the native compiler.
    """

    DELEGATE = 0
    XNNPACK = 0
    REFERENCE = 1
    BUILTIN = 2


@dataclass
class CpuOptions:
    """Settings for the CPU. Only `num_threads` and `kernel_mode` have an effect."""

    num_threads: int = 0  # 0 and -1 ask for the default, which is one
    kernel_mode: CpuKernelMode | None = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


@dataclass
class GpuOptions:
    """LiteRT's settings for a GPU. They are accepted, and have no effect."""

    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False


class QualcommOptions(SimpleNamespace):
    """LiteRT's settings for Qualcomm's NPUs. Any setting is accepted, and has no effect."""


class IntelOpenVinoOptions(SimpleNamespace):
    """LiteRT's settings for Intel's OpenVINO. Any setting is accepted, and has no effect."""


class Options:
    """The accelerators that a `CompiledModel` may use, which must include the CPU, and the settings of each."""

    def __init__(
        self,
        hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU,
        cpu_options: CpuOptions | None = None,
        gpu_options: GpuOptions | None = None,
        qualcomm_options: QualcommOptions | None = None,
        intel_openvino_options: IntelOpenVinoOptions | None = None,
    ) -> None:
        self.hardware_accelerators = hardware_accelerators
        self.cpu_options = cpu_options or CpuOptions()
        self.gpu_options = gpu_options or GpuOptions()
        self.qualcomm_options = qualcomm_options or QualcommOptions()
        self.intel_openvino_options = intel_openvino_options or IntelOpenVinoOptions()

    @classmethod
    def create(cls) -> Self:
        """The default options: the CPU, with one thread."""
        return cls()
