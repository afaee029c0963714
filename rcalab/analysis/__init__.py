"""Statistics over the results table. Names load on first use, because the study spec imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcalab.analysis import power
    from rcalab.analysis.intervals import paired_difference
    from rcalab.analysis.labels import kappa

__all__ = ["kappa", "paired_difference", "power"]

_HOMES = {"kappa": "labels", "paired_difference": "intervals"}


def __getattr__(name: str) -> Any:
    if name == "power":
        return import_module(f"{__name__}.power")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
