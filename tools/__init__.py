"""The command line: a folder for each command, and `io` for users' files."""
