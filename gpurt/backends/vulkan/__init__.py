"""Vulkan 1.2, through the `vulkan` package and Khronos's glslang."""
