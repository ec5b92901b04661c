"""The fitted model, and scoring rows with it."""
