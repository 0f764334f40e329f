"""NumPy's functions for nodes, with NumPy's results and dtypes. They are formulas over the ops."""

from .. import _node
from . import dispatch, elements, joining, products, reductions, shapes, sorting, ufuncs

# Importing each of these lists its functions in dispatch.FUNCTIONS.
__all__ = ["elements", "joining", "products", "reductions", "shapes", "sorting"]


def install() -> None:
    _node.operators.update(array_function=dispatch.call, array_ufunc=ufuncs.call)
