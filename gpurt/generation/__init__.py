"""Generates tokens and text with a decoder: recognising it, sampling, and the loop."""
