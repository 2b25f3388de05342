"""Trying an op without a model file, and checking back ends against each other."""

from flatlite.interpreter.testing import Operand, compare_backends, run_op

__all__ = ["Operand", "compare_backends", "run_op"]
