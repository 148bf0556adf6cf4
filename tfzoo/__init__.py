"""Few-shot recognition of crop diseases and pests, from photos to a phone-sized model."""

from tfzoo._lazy import exports

__version__ = "0.1.0"

__getattr__, __all__ = exports(
    __name__, deploy__predictor=["Predictor"], errors=["UserError"], models__saved=["load"]
)
