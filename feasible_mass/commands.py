"""The entry point under its first name, which copies of the launch scripts still import."""

from feasible_mass.cli import main

__all__ = ["main"]
