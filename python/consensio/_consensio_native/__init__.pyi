from . import als as als
from . import boost as boost
from . import clusterwise as clusterwise
from . import cobra as cobra
from . import kernel_cells as kernel_cells
from . import kmeans as kmeans
from . import ranks as ranks
from . import trees as trees

__all__ = [
    "__version__",
    "als",
    "boost",
    "clusterwise",
    "cobra",
    "kernel_cells",
    "kmeans",
    "ranks",
    "trees",
]

__version__: str
