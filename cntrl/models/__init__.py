"""The trained components of the transformer models: token layouts, rankers and scorers."""
