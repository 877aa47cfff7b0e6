from .comparison import compare as compare
from .comparison import simulate as simulate
from .mcs import transport_block_size as transport_block_size
from .model import Link as Link
from .plots import plot_comparison as plot_comparison
from .policies import Feedback as Feedback
from .tables import MCSTable as MCSTable
from .tables import calibrate as calibrate
