"""All op functions: the generated ones, and the few that are written by hand."""

from .generated import *  # noqa: F403
from .special import *  # noqa: F403
