"""What every other part needs, and that knows nothing of models: errors, limits, array types and small utilities."""
