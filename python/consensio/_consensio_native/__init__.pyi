from . import factorization as factorization
from . import kfc_boost as kfc_boost
from . import kfc as kfc
from . import cobra as cobra
from . import kfc_kernel as kfc_kernel
from . import cluster as cluster
from . import ranks as ranks
from . import trees as trees

__all__ = [
    "__version__",
    "factorization",
    "kfc_boost",
    "kfc",
    "cobra",
    "kfc_kernel",
    "cluster",
    "ranks",
    "trees",
]

__version__: str
