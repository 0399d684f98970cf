"""Times every step of a plan, and reports on it."""
