"""Importing this has the IR verified after every step of every compilation."""

from contextlib import suppress

from flatlite.compiler.ir.verifier import verify
from flatlite.compiler.pipeline import Compiler, Observer
from flatlite.shapes.trace import GraphBreak


class Verifier(Observer):
    def tasks(self, after, tasks, inputs, outputs):
        try:
            with suppress(GraphBreak):  # a trace has no elements to count
                verify(tasks, inputs, outputs)
        except AssertionError as error:
            raise AssertionError(f"after {after}: {error}") from None


Compiler.observer = Verifier()
