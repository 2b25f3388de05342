"""Running the tests and the product as on other CPUs and systems."""
