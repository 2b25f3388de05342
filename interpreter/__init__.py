"""LiteRT's Python API."""

from flatlite.base.collector import collector_paused

with collector_paused():
    from flatlite.interpreter.interpreter import Interpreter, OpResolverType
    from flatlite.interpreter.native_only import Delegate, InterpreterWithCustomOps, load_delegate
    from flatlite.interpreter.signature import SignatureRunner

__all__ = ["Delegate", "Interpreter", "InterpreterWithCustomOps", "OpResolverType", "SignatureRunner", "load_delegate"]
