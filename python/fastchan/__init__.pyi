from . import maps as maps
from . import phy as phy
from ._backend import set_num_threads as set_num_threads

__version__: str
