"""Checks kernels against the reference: a plan step by step, or the ops' cases."""
