from . import als as als
from . import clusterwise as clusterwise
from . import cobra as cobra
from . import kmeans as kmeans
from . import ranks as ranks

__all__ = ["__version__", "als", "clusterwise", "cobra", "kmeans", "ranks"]

__version__: str
