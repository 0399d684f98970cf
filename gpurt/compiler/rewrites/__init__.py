"""Graph to graph. simplify.py lists those that run before scheduling, and fuse.py runs after it."""
