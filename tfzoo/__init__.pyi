from . import models as models
from . import presets as presets
from .enrollment.classifier import FewShotClassifier as FewShotClassifier
from .enrollment.pipeline import enroll as enroll
from .errors import UserError as UserError
from .models.loading import load as load
from .presets.registry import list_presets as list_presets
from .runtime.predictor import Predictor as Predictor

__version__: str
