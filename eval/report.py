import sys

from feasible_mass.cli import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
