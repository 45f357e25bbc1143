"""`python -m gluonlite`."""

from gluonlite.cli import main

if __name__ == "__main__":
    main()
