"""The rules for shapes that rows of the op table name.

tests/client/shape_cases.json holds the cases on which they, the other clients' rules and the server
must agree. A rule gives one shape for all outputs, or a list with a shape for each.
"""

from collections.abc import Callable

from ..._shapes import Shape
from . import elementwise, layout, products, reductions, windows
from .facts import Facts

__all__ = ["RULES", "Facts"]

RULES: dict[str, Callable[[Facts], Shape | list[Shape]]] = {
    "": lambda facts: None,
    "same": elementwise.same,
    "broadcast": elementwise.broadcast,
    "clip": elementwise.clip,
    "sizes": elementwise.sizes,
    "matrix": elementwise.matrix,
    "shape": elementwise.shape,
    "reduce": reductions.reduce,
    "position": reductions.position,
    "layer_normalization": reductions.layer_normalization,
    "batch_normalization": reductions.batch_normalization,
    "mat_mul": products.mat_mul,
    "gemm": products.gemm,
    "einsum": products.einsum,
    "conv": windows.conv,
    "pool": windows.pool,
    "global_pool": windows.global_pool,
    "reshape": layout.reshape,
    "flatten": layout.flatten,
    "squeeze": layout.squeeze,
    "unsqueeze": layout.unsqueeze,
    "transpose": layout.transpose,
    "expand": layout.expand,
    "concat": layout.concat,
    "split": layout.split,
    "slice": layout.slice,
    "gather": layout.gather,
    "pad": layout.pad,
}
