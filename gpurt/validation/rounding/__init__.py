"""Evaluates ops in float64, and bounds how far a sound kernel's rounding may take each element."""
