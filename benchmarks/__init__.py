"""A script for each table of docs/performance.md. Run one from the repository's root: `python -m benchmarks.NAME`."""
