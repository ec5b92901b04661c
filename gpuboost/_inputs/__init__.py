"""The user's data -> checked tables, labels and weights."""
