"""`python -m consensio`."""

from consensio.cli import main

if __name__ == "__main__":
    main()
