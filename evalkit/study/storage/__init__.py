"""study.sqlite: its connections, its versioned schema and its queries."""
