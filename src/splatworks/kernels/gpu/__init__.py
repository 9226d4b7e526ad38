"""The GPU back end: Triton schedules around the shared formulas. `backend` is its face to the rest of the package.

Triton evaluates annotations, so kernels annotate only their compile-time parameters.
"""
