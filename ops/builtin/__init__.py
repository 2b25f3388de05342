"""The builtin operators, by family.

Each op is a prepare step under `@built_in`, which checks a node and returns a record whose `run` is the op's formula in
NumPy (see `ops.contract`). The compiler lowers the same records, and reads their fields by name.

A *code* is an integer that a quantised tensor stores: it stands for (code − zero point) × scale. A *coding* is such a
scale and zero point. Qm is the 32-bit fixed-point format with m integer bits, as in `ops.numerics.fixed_point`.
"""
