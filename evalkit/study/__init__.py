"""A study directory: its settings, its records, its votes and the checks that keep judged texts immutable."""
