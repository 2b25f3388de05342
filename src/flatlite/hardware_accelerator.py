"""The kinds of processor that a `CompiledModel` can ask for, as in LiteRT's `hardware_accelerator`."""

from enum import IntFlag

__all__ = ["HardwareAccelerator"]


class HardwareAccelerator(IntFlag):
    """Kinds of processor, as flags to combine with `|`. Models run on the CPU, so any choice must include it."""

    CPU = 1
    GPU = 2
    NPU = 4
