"""Images as tables of Haar-like features: what a fitted model needs to read them."""
