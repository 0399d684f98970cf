"""Gives each operand a storage format and a tensor, and turns nodes into steps."""
