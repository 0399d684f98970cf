"""Frontends: each turns a file into a Program."""
