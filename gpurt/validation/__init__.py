"""Validates the plan that really runs, step by step."""
