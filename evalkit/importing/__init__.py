"""Imports votes from MTurk batch results and other tables into a study."""
