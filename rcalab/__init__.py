"""Fair comparisons of LLM agent designs on microservice root-cause analysis."""

import lazy_loader

# The public names are listed in __init__.pyi. Each is imported on first use, so that `import rcalab` is fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
