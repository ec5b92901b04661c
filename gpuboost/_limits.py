"""The largest inputs and settings that are accepted."""

MAX_CLASSES = 10_000
MAX_CATEGORIES = 65_000  # in one column
MAX_BINS = 1 << 24
MAX_DEPTH = 10_000
MAX_ROWS = 2**31 - 1
