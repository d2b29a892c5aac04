"""A model's variants: the default, and each paper's own time coding, errors, priors and chains."""

from bridge.models.variants.averaged import AveragedVariant
from bridge.models.variants.baek2020 import Baek2020
from bridge.models.variants.default import ModelVariant
from bridge.models.variants.natesan2021 import Natesan2021

DEFAULT_VARIANT = ModelVariant()
AVERAGED_VARIANT = AveragedVariant()
PUBLISHED_VARIANTS = (Natesan2021(), Baek2020())
