"""Backends: the numpy reference, and GPU lowerings over three thin device APIs."""
