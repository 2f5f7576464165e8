"""Automatic metrics: the `Metric` interface, its implementations, and paired tests between systems."""
