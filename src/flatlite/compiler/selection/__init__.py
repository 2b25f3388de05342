"""Choosing, for one target, how each contraction is computed: its number format, its algorithm and its packing."""
