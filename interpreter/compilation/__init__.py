"""From a subgraph and its input shapes to a compiled graph: prepare, partition and compile, with their caches."""
