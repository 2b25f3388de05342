"""The rules of flatlite's custom ops, in a file for each."""
