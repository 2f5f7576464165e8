"""The rating server: MTurk's requester API and the raters' pages, backed by one SQLite file."""
