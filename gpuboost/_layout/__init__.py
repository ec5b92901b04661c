"""The data types that every backend shares."""
