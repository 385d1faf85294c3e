"""`python -m opparity.harness` is the `opparity` command."""

import sys

from opparity.harness.cli import main

if __name__ == "__main__":
    sys.exit(main())
