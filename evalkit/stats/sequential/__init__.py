"""A group-sequential test for one pairwise comparison, and inference after it stops. See docs/adaptive.md."""
