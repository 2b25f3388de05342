"""From kernels to object code. Only a cold start imports this, and with it LLVM."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from llvmlite import binding, ir

from flatlite.jit.kernel_spec import KernelSpec
from flatlite.jit.language import Builder
from flatlite.jit.targets import Target

binding.initialize_all_targets()
binding.initialize_all_asmprinters()
binding.initialize_native_asmparser()

# Held around all work in LLVM. llvmlite has a lock of its own, which a fork in mid-call would leave locked for ever.
LLVM_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release)


def target_machine(target: Target) -> binding.TargetMachine:
    machine, system = binding.get_process_triple().split("-", 1)
    if "windows" in system and (target.machine or machine) == "x86_64":
        system += "-elf"  # COFF shares constants between objects, which LLVM's linker may then place out of reach
    features = [f"+{feature}" for feature in target.features.split()]
    if is_x86 := target.machine == "x86_64":
        features[:0] = "-bmi", "-f16c", "-lzcnt", "-movbe"  # the CPU model is named for its timings alone
    return binding.Target.from_triple(f"{target.machine or machine}-{system}").create_target_machine(
        cpu="x86-64-v3" if is_x86 else "", features=",".join(features), reloc="pic", codemodel="small", jit=True
    )


def build_module(kernels: Mapping[str, KernelSpec], target: Target) -> ir.Module:
    module = ir.Module()
    for name, kernel in kernels.items():
        k = Builder(module, name, target)
        kernel(k)
        k.finish()
        k.emit.unreachable()
    return module


def generate(kernels: Mapping[str, KernelSpec], target: Target) -> bytes:
    with _parsed(kernels, target) as (machine, module):
        return bytes(machine.emit_object(module))


def assembly(kernels: Mapping[str, KernelSpec], target: Target) -> str:
    with _parsed(kernels, target) as (machine, module):
        return str(machine.emit_assembly(module))


@contextmanager
def _parsed(
    kernels: Mapping[str, KernelSpec], target: Target
) -> Iterator[tuple[binding.TargetMachine, binding.ModuleRef]]:
    """Kernels come tiled and vectorised, so LLVM's optimiser would only cost time: the IR goes straight to code."""
    text = str(build_module(kernels, target))
    with (
        LLVM_LOCK,
        target_machine(target) as machine,
        binding.create_context() as context,
        binding.parse_assembly(text, context) as module,
    ):
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        module.verify()
        yield machine, module
