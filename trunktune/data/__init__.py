"""Sources, a reader per format, and splits."""
