"""Runs stateless TensorFlow graphs. TensorFlow is needed only to make them, not to read them."""

from .._tf_import._importing import import_function, import_graph_def
from ._session import Session

__all__ = ["Session", "import_function", "import_graph_def"]
