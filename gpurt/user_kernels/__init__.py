"""`gpurt.Kernel`: validates, tunes, times and registers a kernel as its author wrote it."""
