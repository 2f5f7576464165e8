"""Publishing HITs, recruiting and paying raters, and collecting their votes."""
