"""The parts of `scripts/build_mix.py`."""
