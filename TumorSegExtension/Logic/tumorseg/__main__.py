"""``python -m tumorseg``."""

import sys

from tumorseg.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
