"""Describes models and their plans."""
