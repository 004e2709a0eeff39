"""Foveal's command line. Start with `python main.py --help`."""

import sys

from foveal.cli import main

if __name__ == "__main__":
    sys.exit(main())
