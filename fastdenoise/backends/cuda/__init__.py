"""CUDA implementations of the CPU kernels, module for module. Only `availability` imports without CUDA."""
