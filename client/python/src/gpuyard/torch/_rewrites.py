"""Stand-ins for the PyTorch ops whose exported form gives other values than they do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_Function = Callable[..., Any]


def _floor_divide(a: Any, b: Any) -> Any:
    """The exporter would round toward zero."""
    dtype = torch.result_type(a, b)
    a, b = (x.to(dtype) if torch.is_tensor(x) else torch.tensor(x, dtype=dtype) for x in (a, b))
    if not dtype.is_floating_point:
        return torch.div(a, b, rounding_mode="floor")
    rest = torch.fmod(a, b)
    overshoots = (rest != 0) & ((rest < 0) != (b < 0))
    return torch.where(b == 0, a / b, torch.round((a - rest) / b) - overshoots.to(dtype))


def _log1p(original: _Function, x: Any) -> Any:
    """The exporter writes log(1 + x). The factor undoes the rounding of that sum."""
    if not x.is_floating_point():
        return original(x)
    u = x + 1
    return torch.where(u == 1, x, u.log() * torch.where(u == torch.inf, 1.0, x / (u - 1)))


def _sign(original: _Function, x: Any) -> Any:
    return original(torch.where(x != x, 0.0, x) if x.is_floating_point() else x)


def _keeping_nan(original: _Function, x: Any, *args: Any, **kwargs: Any) -> Any:
    """ONNX Runtime's maxima and minima may pass over a NaN, so its places are reduced too."""
    result = original(x, *args, **kwargs)
    if not x.is_floating_point():
        return result
    name = original.__name__
    marks = (x != x).to(x.dtype)
    found = original(-marks if "min" in name else marks, *args, **kwargs)
    if name.startswith("arg"):
        return torch.where(marks.amax(*args, **kwargs) > 0, found, result)
    return torch.where(found != 0, torch.nan, result)


def _position(original: _Function, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if dim is None:
        return original(x, dim, keepdim)
    return _keeping_nan(original, x, dim, keepdim)


def _order(x: Any, dim: int, descending: bool) -> Any:
    """PyTorch takes NaN for the greatest value, and ONNX's TopK gives it no certain place.

    Every sort is exported as TopK, which is stable. So a second pass can move the NaNs and keep the
    order of the rest.
    """
    if not x.is_floating_point():
        return torch.sort(x, dim, descending).indices
    nan = x != x
    by_value = torch.sort(torch.where(nan, 0.0, x), dim, descending).indices
    marks = nan.float().gather(dim, by_value)
    return by_value.gather(dim, torch.sort(marks, dim, descending).indices)


def _sort(
    original: _Function, x: Any, dim: int = -1, descending: bool = False, **options: Any
) -> Any:
    if x.dim() == 0:
        return original(x, dim=dim, descending=descending, **options)
    order = _order(x, dim, descending)
    if original.__name__ == "argsort":
        return order
    return torch.return_types.sort((x.gather(dim, order), order))


def _top_k(
    original: _Function, x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    if not x.is_floating_point() or x.dim() == 0:
        return original(x, k, dim, largest, sorted)
    order = _order(x, dim, largest).index_select(dim, torch.arange(k))
    return torch.return_types.topk((x.gather(dim, order), order))


def _not_negative(indices: Any) -> Any:
    """PyTorch refuses a negative index, where ONNX would count from the end."""
    return torch.where(indices < 0, torch.full_like(indices, 2**31 - 1), indices)


def _embedding(original: _Function, first: Any, *args: Any, **kwargs: Any) -> Any:
    # torch.embedding, unlike its functional form, takes the weights first.
    if first.is_floating_point():
        return original(first, _not_negative(args[0]), *args[1:], **kwargs)
    return original(_not_negative(first), *args, **kwargs)


def _indexing(original: _Function, input: Any, dim: Any, index: Any, **kwargs: Any) -> Any:
    return original(input, dim, _not_negative(index), **kwargs)


def _one_hot(original: _Function, x: Any, num_classes: Any = -1) -> Any:
    """ONNX's OneHot gives zeros for a bad index, so a Gather does the check."""
    checked = torch.arange(num_classes)[_not_negative(x)] if num_classes > 0 else x
    return original(checked, num_classes)


# By an op's name. Each takes the op itself, and then its arguments.
REWRITES: dict[str, _Function] = {
    **dict.fromkeys(["floor_divide", "__floordiv__"], lambda _, a, b: _floor_divide(a, b)),
    "__rfloordiv__": lambda _, b, a: _floor_divide(a, b),
    "log1p": _log1p,
    "sign": _sign,
    "log_sigmoid": lambda _, x: -torch.nn.functional.softplus(-x),
    "erf": lambda original, x: torch.where(x != x, x, original(x)),
    **dict.fromkeys(["amax", "amin", "max_pool1d", "max_pool2d", "max_pool3d"], _keeping_nan),
    **dict.fromkeys(["argmax", "argmin"], _position),
    **dict.fromkeys(["sort", "argsort"], _sort),
    "topk": _top_k,
    "embedding": _embedding,
    **dict.fromkeys(["index_select", "gather"], _indexing),
    "one_hot": _one_hot,
}
