"""`flatlite exec`: run a program that was written for LiteRT."""
