"""Algorithm selection: choosing, for one target, how each contraction (a sum of products) is computed.

`select.py` hands each contraction to `dense.py`, `convolution.py`, `depthwise.py` or `transposed.py`, which may turn to
`winograd.py` or `small_weights.py`. All take their number format from `formats.py` and `rescaling.py`.

Like lowering, selection is naive: it says every reshape, padding and change of type as a copy, for the passes to
remove. Only `packing.py` runs after those passes, when the products' shapes are final.
"""
