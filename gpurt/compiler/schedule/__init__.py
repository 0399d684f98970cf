"""Gives each node a backend, and each plan an executor."""
