"""Values that come from a catalogue, or from the conversation."""
