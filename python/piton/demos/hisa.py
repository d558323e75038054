"""HISA's token selection. `python -m piton.hisa --help` lists the options."""

import sys

from piton.hisa.demo import main

if __name__ == "__main__":
    sys.exit(main(program="piton demo hisa"))
