"""Choosing an execution provider, and starting a session that really runs on it."""

import warnings
from collections.abc import Mapping
from typing import Any

import onnxruntime

from flatlite.base.errors import DelegateError

SUFFIX = "ExecutionProvider"
FATAL = 4  # the log level at which ONNX Runtime prints nothing that it also raises

# By default CUDA multiplies in TF32, which has 10 bits of mantissa.
FULL_PRECISION = {f"CUDA{SUFFIX}": {"use_tf32": "0"}}

onnxruntime.disable_telemetry_events()  # for the Windows builds that ignore the environment variable
onnxruntime.set_default_logger_severity(FATAL)


def full_name(provider: str) -> str:
    """ONNX Runtime's name for a provider, as "CUDAExecutionProvider" for "cuda". Raises if this build lacks it."""
    present: list[str] = onnxruntime.get_available_providers()
    for name in present:
        if provider.lower() in (name.lower(), name.removesuffix(SUFFIX).lower()):
            return name
    listed = ", ".join(name.removesuffix(SUFFIX) for name in present)
    raise DelegateError(f"this build of ONNX Runtime has no provider {provider!r}, only {listed}")


def start(model: bytes, provider: str, options: Mapping[str, object], threads: int) -> Any:
    """Start an `InferenceSession` for a serialised ONNX model. Raises if the provider cannot be used."""
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = FATAL
    settings.intra_op_num_threads = threads
    settings.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    providers = [(provider, {**FULL_PRECISION.get(provider, {}), **options})]
    try:
        session = onnxruntime.InferenceSession(model, settings, providers, enable_fallback=False)
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise DelegateError(f"ONNX Runtime could not compile for {provider}: {error}") from error
    # A provider whose libraries are missing is only logged and left out, even with the fallback off.
    if provider not in session.get_providers():
        raise DelegateError(
            f"ONNX Runtime could not start {provider}; check its driver and libraries. "
            "To see why, call onnxruntime.set_default_logger_severity(2) once the delegate is made"
        )
    _warn_of_cpu_work(session, provider)
    session._model_bytes = None  # a second copy of the weights, kept for the fallback
    return session


def _warn_of_cpu_work(session: Any, provider: str) -> None:
    """Warn of any operators that ONNX Runtime has assigned to the CPU in place of the chosen provider."""
    parts = session.get_provider_graph_assignment_info()
    cpu_ops: set[str] = set()
    for part in parts:
        if part.ep_name != provider:
            cpu_ops.update(node.op_type for node in part.get_nodes())
    if cpu_ops:
        share = "some" if any(part.ep_name == provider for part in parts) else "all"
        listed = ", ".join(sorted(cpu_ops))
        warnings.warn(f"{provider} leaves {share} of a partition to the CPU: {listed}", stacklevel=2)
