"""`flatlite.interpreter` with everything imported, for checks that fork a process for each case."""

import importlib

from flatlite.compiler.lowering.rules import RULES
from flatlite.interpreter import Interpreter, OpResolverType
from flatlite.ops.registry import BUILT_IN_OPS

__all__ = ["Interpreter", "OpResolverType"]

list(BUILT_IN_OPS)
list(RULES)
for module in "compiler.pipeline", "interpreter.delegates.native":
    importlib.import_module(f"flatlite.{module}")
importlib.import_module("flatlite.jit.codegen")
