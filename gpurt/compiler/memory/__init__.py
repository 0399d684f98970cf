"""Places a plan's tensors in the arenas."""
