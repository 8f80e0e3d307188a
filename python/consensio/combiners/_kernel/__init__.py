"""Combiners that weigh held-out rows by how near their predictions lie."""

from consensio.combiners._kernel._cobra import Cobra
from consensio.combiners._kernel._corrections import StackBase
from consensio.combiners._kernel._local_stack import LocalStack
from consensio.combiners._kernel._mixcobra import MixCobra
from consensio.combiners._kernel._stacks import LinearStack, LogStack

__all__ = ["Cobra", "LocalStack", "MixCobra"]
