"""Test items, metrics, comparison and the report."""
