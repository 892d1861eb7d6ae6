"""The embedded corpus. It is synthetic: templates filled by a seeded generator."""

from feasible_mass.data.synthetic.generator import PREFIX, generate

__all__ = ["PREFIX", "generate"]
