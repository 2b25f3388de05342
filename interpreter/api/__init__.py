"""What lies between LiteRT's Python API and a session: arguments, details, batches, I/O binding and pickles."""
