"""Lowering: the compiler's first stage, which turns each node of the graph into tasks (see `compiler.ir.task`).

Each op has a rule, a small function from its node to tasks. A rule reads the op's record from `node.op`, and declines
a node that it cannot lower by raising `Unsupported`, usually through `need`. Rules know nothing about the target.

`rules` finds and applies them, and `common` has the helpers that they share.
"""
