from . import distributed as distributed
from . import link as link
from . import maps as maps
from . import phy as phy
from . import wct as wct
from ._backend import set_num_threads as set_num_threads

__version__: str
