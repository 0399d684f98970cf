"""The one tool that Optimum needs to run a model, for when onnxruntime is not installed."""
