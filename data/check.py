import sys

from feasible_mass.cli import main

if __name__ == "__main__":
    sys.exit(main(["check", *sys.argv[1:]]))
