"""Validation, profiling and reports."""
