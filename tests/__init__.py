"""The tests, with their fuzzers and the scripts that run them on other platforms."""
