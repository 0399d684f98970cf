"""The ops, one module per family: attributes, shape rule and cost."""
