"""`python -m flatlite` is the `flatlite` command."""

from flatlite.tools.cli import main

if __name__ == "__main__":
    main()
