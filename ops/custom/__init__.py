"""The custom operators that flatlite supplies itself, in a module for each.

A module has the op's record, whose `run` is its NumPy formula, and its prepare step, which checks the node and makes
that record. The prepare step's docstring is for users: `docs/make_ops_table.py` makes a page of them.
"""
