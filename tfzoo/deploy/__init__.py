"""Exporting models, and running them without TensorFlow."""

from tfzoo._lazy import exports

__getattr__, __all__ = exports(
    __name__,
    assessment=["assess"],
    export=["export_classifier", "export_encoder", "is_large"],
    predictor=["Answer", "Predictor"],
    explain=["write_explanation"],
    trained=["export_trained", "measure_float"],
    server__launch=["serve"],
)
