"""Computes result objects from votes and outputs. `evalkit.report` renders them."""
