"""Rewrites of a list of tasks, none of which changes a result but `attention`. `pipeline.passes` has their order."""
