"""Lowering rules: a small function for each op, from its node to plain tasks. They know no target."""
