"""A converter for each TensorFlow op that maps onto ours."""

from .._call import Converter
from . import arithmetic, control, shapes, slicing, windows

CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **control.CONVERTERS,
    **shapes.CONVERTERS,
    **slicing.CONVERTERS,
    **windows.CONVERTERS,
}
