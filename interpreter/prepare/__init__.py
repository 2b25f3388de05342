"""From a subgraph of the file to a prepared graph: find each op, infer shapes, fold constants and rewrite patterns.

Start at `graph.py`, which walks the operators and calls the rest.
"""
