import sys

from piton.hisa.demo import main

sys.exit(main())
