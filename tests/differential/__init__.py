"""Near misses of every rewrite's pattern, with extreme values, against onnxruntime unoptimised."""
