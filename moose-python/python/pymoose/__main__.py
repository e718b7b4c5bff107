"""`python -m pymoose` is the `moose` command."""

import sys

from pymoose.command import main

sys.exit(main())
