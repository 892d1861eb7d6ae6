"""The prompt, training target, grammar and parser of each call syntax. Start at `call_format`."""
