"""Process-level services for compiled code: JIT flags, the compile cache, threads and BLAS limits."""
