"""The trained models that ship in the package, their cards, and the settings of any encoder."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
