"""Rules for the ops that sum products: convolutions and matrix products.

Each makes one `Contraction` task, which only states the sum. `compiler.selection` then chooses its algorithm, and may
still decline it.
"""
