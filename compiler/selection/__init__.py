"""Choosing for a target: how each contraction's numbers are held, its algorithm, and how its weights are packed."""
