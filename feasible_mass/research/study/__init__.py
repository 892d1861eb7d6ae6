"""The experiments of docs/results.md. Each module has a `run` that `study` calls by name."""
