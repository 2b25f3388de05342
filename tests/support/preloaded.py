"""`flatlite.interpreter` with everything imported, for checks that fork a process for each case (`--module`)."""

import importlib

from flatlite.interpreter import Interpreter, OpResolverType
from flatlite.interpreter.delegates.native import lowering
from flatlite.ops.resolver import STOCK

__all__ = ["Interpreter", "OpResolverType"]

list(STOCK)
list(lowering.BRIDGES)
for module in "delegate", "compiler":
    importlib.import_module(f"flatlite.interpreter.delegates.native.{module}")
importlib.import_module("flatlite.ops.native.codegen")
