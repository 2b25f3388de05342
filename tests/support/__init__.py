"""What the tests share: oracles, small models and emulators."""
