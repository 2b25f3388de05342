"""From a subgraph of the file to a prepared graph: find each op, work out shapes, and fold constants."""
