"""The contrasts and confidence signals that a study declares before it has results."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rcalab.validation import StrictModel

SIGNAL_NAMES: tuple[Literal["confidence", "agreement"], ...] = ("confidence", "agreement")


class Contrast(StrictModel):
    """`metric` of `arm` minus that of `against`. The arms are equivalent if the difference is within ±`margin`."""

    arm: str
    against: str
    margin: float | None = Field(default=None, gt=0)
    # The default is not serialized, so that frozen studies keep their hashes.
    metric: Literal["ac1", "ac3"] = Field(default="ac1", exclude_if=lambda metric: metric == "ac1")

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        if self.arm == self.against:
            raise ValueError(f"compares {self.arm!r} with itself. `arm` and `against` must name different arms")
        if self.margin is not None and self.margin >= 1:
            raise ValueError(
                f"margin={self.margin:g} must be a proportion: for {self.margin:g} points write {self.margin / 100:g}"
            )
        return self


class Signal(StrictModel):
    """A column of one arm's results whose low values may predict wrong answers."""

    arm: str
    signal: Literal["confidence", "agreement"] = "confidence"
    label: str | None = None

    @property
    def title(self) -> str:
        return self.label or f"{self.arm}: {self.signal}"
