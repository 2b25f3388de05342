"""Number formats and their rounding, as LiteRT's reference kernels have them.

Integer results must equal LiteRT's bit for bit. So the order of the NumPy operations here matters, and so do their
dtypes, which must come out the same under NumPy 1's and NumPy 2's rules of promotion. Start at `quantization.py`.
"""
