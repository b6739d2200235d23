"""Implementations of `protocol.Backend` and their kernels. `selection.select_backend` picks one for a job."""
