"""Optimisation passes over a list of tasks. None changes a result but `attention`, which reorders sums of floats.

`pipeline.py` has their order, and says how to add one. Each module is one pass, except for `usage.py`, `rewriting.py`
and `attention_masks.py`, which serve the others.

The examples show one task on a line: `x` and `out` are seen from outside, and `t` is a buffer between tasks.
"""
