from . import als as als
from . import boost as boost
from . import clusterwise as clusterwise
from . import cobra as cobra
from . import kmeans as kmeans
from . import ranks as ranks
from . import trees as trees

__all__ = ["__version__", "als", "boost", "clusterwise", "cobra", "kmeans", "ranks", "trees"]

__version__: str
