"""``python -m ibpzoo``."""

import sys

from ibpzoo.cli import main

sys.exit(main())
