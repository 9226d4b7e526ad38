"""The CPU back end: Numba kernels on explicit SIMD lanes. `backend` is its face to the rest of the package."""
