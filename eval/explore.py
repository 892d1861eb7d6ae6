import sys

from feasible_mass.cli import main

if __name__ == "__main__":
    sys.exit(main(["explore", *sys.argv[1:]]))
