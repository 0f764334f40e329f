"""Runs PyTorch modules. Importing this package does not import PyTorch."""

from ._model import Model, model

__all__ = ["Model", "model"]
