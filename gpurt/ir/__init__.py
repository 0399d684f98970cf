"""The graph: operands, types, codecs, programs and the verifier."""
