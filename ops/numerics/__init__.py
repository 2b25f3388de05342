"""Number formats and their rounding, as LiteRT's reference kernels have them."""
