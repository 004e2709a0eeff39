"""`python -m foveal` is the same command as `foveal`."""

import sys

from foveal.cli import main

if __name__ == "__main__":
    sys.exit(main())
