"""Turns ops into kernel launches, once for all GPU APIs."""
