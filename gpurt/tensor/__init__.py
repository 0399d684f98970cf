"""Descriptors, tensors and sub-tensors: where an operand lies in memory."""
