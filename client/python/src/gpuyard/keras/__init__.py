"""Runs Keras 3 models, on the TensorFlow or PyTorch back end. Only this package imports Keras."""

from ._model import Model, model

__all__ = ["Model", "model"]
