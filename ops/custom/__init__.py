"""The custom operators that flatlite supplies itself. `docs/make_ops_table.py` makes a page of their docstrings."""
