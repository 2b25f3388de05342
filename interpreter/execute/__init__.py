"""Running compiled graphs: programs, their steps, their memory and the model's state."""
