import sys

from feasible_mass.cli import main

sys.exit(main())
