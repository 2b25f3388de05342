"""Importing this has the IR verified after every step of every compilation."""

from flatlite.compiler.ir.verifier import verify
from flatlite.compiler.pipeline import Compiler, Observer


class Verifier(Observer):
    def tasks(self, after, tasks, inputs, outputs):
        try:
            verify(tasks, inputs, outputs)
        except AssertionError as error:
            raise AssertionError(f"after {after}: {error}") from None


Compiler.observer = Verifier()
