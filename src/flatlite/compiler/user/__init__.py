"""The language in which users write native kernels for their custom ops."""
