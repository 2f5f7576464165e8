"""Jinja2 templates of the HIT pages."""
