"""Kernels and formulas: Python functions that emit vector code through the JIT's builder, `k`.

A *kernel* is a loop nest over arrays (`MemRef`s). Its positional parameters are its task's sources and targets, in
order, and then `finish`, the task's `Epilogue`, if it has one. Its keyword parameters are compile-time constants.
A *formula* is one elementwise step of an epilogue: it takes values in registers and returns one.

To read either:

- `with k.loop(...)` and `with k.when(...)` emit a loop and a branch. `for ... in k.lanes(...)`, `k.tiles(...)` and
  `k.grid(...)` emit loops too, the first two with a second copy of the body for the remainder. Any other `for`
  unrolls, and any `if` is decided while the code is generated.
- Every array starts with the axes of the task's grid that the kernel walks, with a stride of 0 along those that it
  does not depend on. So `w.at(0, 0)` just drops two such axes.
- An extent or a stride is an `int` if it is a constant, and otherwise a value that is known only at run time.

Importing a kernel does not load the builder, which is needed only to compile.
"""
