"""Random whole graphs, run as native code, on the NumPy ops and on LiteRT."""
