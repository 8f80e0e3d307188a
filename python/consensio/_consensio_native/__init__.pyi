from . import als as als
from . import clusterwise as clusterwise
from . import cobra as cobra
from . import kmeans as kmeans
from . import ranks as ranks

__version__: str
