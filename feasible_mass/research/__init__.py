"""Work on public data: converters, the training mix and the study. Only the commands import it."""
