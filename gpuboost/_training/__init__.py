"""A whole fit: rows and settings -> rounds -> a model."""
