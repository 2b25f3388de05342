"""`flatlite compile`: a model as a native library."""
