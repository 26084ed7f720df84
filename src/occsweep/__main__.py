import sys

from occsweep.cli import main

sys.exit(main())
