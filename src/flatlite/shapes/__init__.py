"""Dynamic sizes: those that change from one allocation to the next, and so stay out of compiled kernels."""
