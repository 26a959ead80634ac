"""`python -m laymap` is the `laymap` command."""

from laymap.cli import main

if __name__ == "__main__":
    main()
