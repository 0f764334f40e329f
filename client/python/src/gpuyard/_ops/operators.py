"""Gives Node's operators their meaning."""

from .. import _node
from . import elementwise, indexing, layout, products


def install() -> None:
    _node.operators.update(
        abs=elementwise.abs,
        add=elementwise.add,
        and_=elementwise.and_,
        cast=elementwise.cast,
        equal=elementwise.equal,
        floor_divide=elementwise.floor_divide,
        greater=elementwise.greater,
        greater_or_equal=elementwise.greater_or_equal,
        less=elementwise.less,
        less_or_equal=elementwise.less_or_equal,
        mod=elementwise.mod,
        mul=elementwise.mul,
        neg=elementwise.neg,
        not_=elementwise.not_,
        or_=elementwise.or_,
        power=elementwise.power,
        sub=elementwise.sub,
        true_divide=elementwise.true_divide,
        xor=elementwise.xor,
        index=indexing.index,
        transpose=layout.transpose,
        mat_mul=products.mat_mul,
    )
