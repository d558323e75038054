"""Runs the demo, for `python -m piton.hisa`."""

import sys

from piton.hisa.demo import main

sys.exit(main())
