"""The native compiler: from a partition's prepared nodes to one foreign call that runs their kernels.

    lowering/    turns each node into plain tasks, knowing nothing of the CPU
    selection/   gives each sum of products a number format and an algorithm for the target
    passes/      remove copies, fuse tasks, and find what can share memory or stay in cache
    schedule/    picks each task's kernel and tile, shares the work among threads, and writes the table of calls
    runner.py    binds that table to memory, and runs it

Start at `pipeline.py`, which takes a partition through those steps. `ir/` defines tasks and views, `kernels/` has the
code that tasks run, and `user/` the language for users' own kernels. `tuning.py` has the numbers behind the choices,
and `weights.py` keeps one copy of each large constant.
"""
