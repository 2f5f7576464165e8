"""Renders results: `builder` makes a format-neutral `Document`, and `formats` writes it."""
