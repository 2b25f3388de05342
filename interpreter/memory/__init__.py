"""Where tensors live: the planner, which sees only sizes and lifetimes, and the arena."""
