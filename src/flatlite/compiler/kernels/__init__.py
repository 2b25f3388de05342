"""Kernels and formulas. Importing one does not load the language: that is needed only to compile."""
