"""Rewrites of a list of tasks, none of which changes a result. `pipeline.passes` has their order."""
