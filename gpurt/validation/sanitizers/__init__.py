"""Replays launches in a child process, under a tool that watches every access to memory."""
