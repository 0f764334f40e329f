"""A converter for each TensorFlow op that maps onto ours."""

from .._call import Converter
from . import arithmetic, assertions, control, random, scattering, shapes, slicing, windows

CONVERTERS: dict[str, Converter] = {
    **arithmetic.CONVERTERS,
    **assertions.CONVERTERS,
    **control.CONVERTERS,
    **random.CONVERTERS,
    **scattering.CONVERTERS,
    **shapes.CONVERTERS,
    **slicing.CONVERTERS,
    **windows.CONVERTERS,
}
