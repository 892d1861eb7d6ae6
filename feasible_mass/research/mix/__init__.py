"""The training mix of the general adapters."""
