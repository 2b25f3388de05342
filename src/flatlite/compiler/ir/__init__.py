"""The compiler's intermediate representation (IR): a list of tasks over strided views of buffers.

- A **buffer** is a piece of memory: a tensor of the graph, a constant or a temporary.
- A **view** (`view.py`) reads a buffer as an array, by an offset, a shape and strides. Nothing is copied.
- A **task** (`task.py`) is one loop nest, and becomes one kernel. Its **grid** is the shape of the positions it visits.
- A task's **kind** (`kinds.py`) is what it computes at each position that is not elementwise, such as a matrix product.
  The kind's **operands** are the views that it reads (sources) and writes (targets) itself.
- A task's **epilogue** is the elementwise expression that takes the kind's results, and any other loads, to its stores.
- A **step** is one operand, or one operation of the epilogue.

Here is a dense layer from 2 inputs to 8 outputs, with a fused RELU, as `printer.py` shows it:

    matmul float32 over [1, 8]                  the kind, and the grid
      source t0 float32[1:0, 8:0, 2:1]          operands: the input, with each axis as extent:stride,
      source c0 float32[1:0, 8:2, 2:1]          the weights,
      source c1 float32[1:0, 8:0]               and the bias
      %0 = result 0                             the epilogue: the sum at this position of the grid,
      %1 = clip(%0, low=0.0, high=inf)          a formula,
      store %1 t1 float32[1:0, 8:1]             and a store

`contractions.py` has the kinds that exist only between lowering and selection, `control.py` has loops and branches,
and `verifier.py` checks the rules. The IR knows no op and no target.
"""
