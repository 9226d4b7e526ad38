"""Per-splat and per-pixel maths, forward and backward, written once for every back end.

A formula is a plain function of numbers and tuples. It uses arithmetic, comparisons, `&`, the `primitives` and other
formulas, and has no branches, so it runs unchanged on SIMD lanes, Triton tensors or float64 torch tensors.
`d_x` is the gradient of the loss with respect to `x`.
"""

import ast
import builtins
import importlib
import inspect
import linecache
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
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
    wrap: Callable[[Any], Any] | None = None,
    constant: Callable[[Any], Any] = lambda value: value,
) -> Any:
    """All formulas as attributes, working on other `primitives`.

    `wrap` is a compiler that reads their source. It gets that without annotations, which Triton would try to evaluate.
    """
    modules = [importlib.import_module(f"{__name__}.{name}") for name in MODULES]
    scope: dict[str, Any] = {"__name__": __name__, "__builtins__": builtins, **primitives}
    originals: dict[str, FunctionType] = {}
    for module in modules:
        for name, value in vars(module).items():
            if name.isupper():
                scope[name] = constant(value)
            elif isinstance(value, FunctionType) and value.__module__ == module.__name__:
                assert name not in originals, name
                originals[name] = value
    if wrap:
        exec(_without_annotations(modules), scope)
        scope |= {name: wrap(scope[name]) for name in originals}
    else:
        scope |= {name: FunctionType(f.__code__, scope, name, f.__defaults__) for name, f in originals.items()}
    return SimpleNamespace(**{name: scope[name] for name in originals})


def _without_annotations(modules: Sequence[ModuleType]) -> CodeType:
    """The definitions of their functions, with a source that `inspect` finds."""
    nodes = (node for module in modules for node in ast.parse(inspect.getsource(module)).body)
    definitions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    for definition in definitions:
        definition.returns = None
        for argument in definition.args.args:
            argument.annotation = None
    source, name = "\n".join(map(ast.unparse, definitions)) + "\n", f"<{__name__}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    return compile(source, name, "exec")
