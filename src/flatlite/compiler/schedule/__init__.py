"""Scheduling: from finished tasks to the table of kernel calls that the JIT's entry function walks.

`stages.py` divides the tasks among stages and threads, with `stripes.py` for the groups that run in row tiles.
`calls.py` makes the call for each piece, of the kernel and the tile that `specialise.py` picks. `table.py` writes the
calls as words, `constants.py` gives the constants their memory, and `work.py` describes each stage for the profiler.
"""
