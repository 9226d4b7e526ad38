"""Per-splat and per-pixel maths, forward and backward, written once for every back end.

A formula is a plain function of numbers and tuples. It uses arithmetic, comparisons, `&`, the `primitives` and other
formulas, and has no branches or loops, so it runs unchanged on SIMD lanes, GPU tensors or float64 arrays.
`d_x` is the gradient of the loss with respect to `x`.
"""

MODULES = ("vectors", "projection", "harmonics", "gaussian", "compositing", "similarity", "adam")
