"""The blind comparison of the bundled model in reports/stories.md."""
