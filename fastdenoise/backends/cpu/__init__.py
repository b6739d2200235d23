"""Numba kernels for the CPU, and the NumPy backend that runs a network on them."""
