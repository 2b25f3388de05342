"""Import hooks that keep other names working: LiteRT's modules, and the modules that old pickles name."""
