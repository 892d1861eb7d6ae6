"""Grounded values: strings that must be a catalogue's name, or a span of the conversation."""
