"""Fuzzers. Run each from the repository's root, as `python -m tests.fuzz.NAME`."""
