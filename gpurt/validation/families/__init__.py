"""Runs a launch on the values that break kernels, as far as its op and its producers allow them."""
