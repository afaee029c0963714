from . import power as power
from .consistency import describe_sampling_advice as describe_sampling_advice
from .intervals import paired_difference as paired_difference
from .labels import kappa as kappa
