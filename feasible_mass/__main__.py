import sys

from feasible_mass.commands import main

sys.exit(main())
