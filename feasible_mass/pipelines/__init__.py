"""One function for each command that has several stages."""
