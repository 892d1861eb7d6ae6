"""JSON Schema: reading it, validating against it, and simplifying it for a grammar."""
