"""The torch backend, for the CPU and CUDA. Only `backend` and `memory` import without torch."""
