"""CUDA: memory and streams through CuPy, kernels and graphs through the driver API."""
