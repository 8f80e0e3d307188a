from . import ranks as ranks

__version__: str
