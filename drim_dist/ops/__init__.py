"""Fused operations: each has a PyTorch reference and kernels that match it."""
