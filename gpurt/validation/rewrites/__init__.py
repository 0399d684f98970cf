"""Holds each rewrite against the nodes that it replaced."""
