"""A fitted model in words: conditions, rules, and the summary that a notebook shows."""
