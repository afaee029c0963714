from . import plot as plot
from . import tables as tables
