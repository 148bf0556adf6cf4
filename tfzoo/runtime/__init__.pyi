from .assessment import Assessment as Assessment
from .assessment import assess_classifier as assess_classifier
from .attribution import inherit_attribution as inherit_attribution
from .encoder import LiteEncoder as LiteEncoder
from .encoder import load_encoder as load_encoder
from .explain import write_explanation as write_explanation
from .predictor import Answer as Answer
from .predictor import Predictor as Predictor
