from .card import Card as Card
from .preset import Preset as Preset
from .registry import DEFAULT_ENCODER as DEFAULT_ENCODER
from .registry import get_card as get_card
from .registry import list_presets as list_presets
from .registry import locate_encoder as locate_encoder
from .registry import locate_preset as locate_preset
from .registry import locate_run as locate_run
