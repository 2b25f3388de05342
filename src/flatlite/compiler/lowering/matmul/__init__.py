"""The rules of ops that sum products. Each gives one `Contraction`, and leaves its algorithm to `selection`."""
