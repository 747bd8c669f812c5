"""Run the command line as ``python -m refmix``."""

from refmix.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
