from . import cluster as cluster
from . import cobra as cobra
from . import factorization as factorization
from . import kfc as kfc
from . import kfc_boost as kfc_boost
from . import kfc_kernel as kfc_kernel
from . import ranks as ranks
from . import trees as trees

__all__ = [
    "__version__",
    "cluster",
    "cobra",
    "factorization",
    "kfc",
    "kfc_boost",
    "kfc_kernel",
    "ranks",
    "trees",
]

__version__: str
