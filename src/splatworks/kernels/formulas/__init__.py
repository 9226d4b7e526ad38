"""Per-splat and per-pixel maths, forward and backward, written once for every back end.

A formula is a plain function of numbers and tuples. It uses arithmetic, comparisons, `&`, the `primitives` and other
formulas, and has no branches, so it runs unchanged on SIMD lanes, Triton tensors or float64 torch tensors.
`d_x` is the gradient of the loss with respect to `x`.
"""

import ast
import importlib
import inspect
import linecache
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

MODULES = (
    "vectors",
    "projection",
    "harmonics",
    "gaussian",
    "compositing",
    "coverage",
    "similarity",
    "adam",
    "splatwise",
    "surfel",
    "motion",
    "shape",
    "anchors",
)


def bind(
    primitives: Mapping[str, Any],
    wrap: Callable[[Any], Any] = lambda function: function,
    constant: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """All formulas as attributes, working on other `primitives`. Each is passed through `wrap`.

    They are compiled again from their source less its annotations, which Triton would try to evaluate.
    """
    scope: dict[str, Any] = {"__name__": __name__}
    definitions: dict[str, ast.FunctionDef] = {}
    for module in (importlib.import_module(f"{__name__}.{name}") for name in MODULES):
        scope |= {name: constant(value) for name, value in vars(module).items() if name.isupper()}
        for node in ast.parse(inspect.getsource(module)).body:
            if isinstance(node, ast.FunctionDef):
                assert node.name not in definitions, node.name
                node.returns, definitions[node.name] = None, node
                for argument in node.args.args:
                    argument.annotation = None
    source, name = "\n".join(map(ast.unparse, definitions.values())) + "\n", f"<{__name__}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope |= primitives
    exec(compile(source, name, "exec"), scope)
    scope |= {name: wrap(scope[name]) for name in definitions}
    return SimpleNamespace(**{name: scope[name] for name in definitions})
