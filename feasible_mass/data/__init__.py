"""Turns files into examples. Nothing here imports torch.

`load.Loader` drives the steps:

1. `sources` resolves a name to files, and `files` reads their records.
2. `readers` rewrite each record as `messages` and `tools`. A new log format goes there.
3. `chat` normalises those and makes one example for each assistant turn.
4. `checks` looks for problems, which are reported as `findings`. `split` holds out a test set.
"""
