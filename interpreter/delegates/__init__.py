"""Back ends other than the NumPy ops, and the names that a delegate is written with."""

from flatlite.interpreter.delegates.contract import Bridges, Delegate, Executable
from flatlite.interpreter.delegates.finder import find_delegate
from flatlite.ops.graph import Node, Partition

__all__ = ["Bridges", "Delegate", "Executable", "Node", "Partition", "find_delegate"]
