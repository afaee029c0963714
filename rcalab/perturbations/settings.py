"""The arm settings that vary how any design runs."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from rcalab.validation import StrictModel

type PseudonymMode = bool | Literal["keep_kinds"]
type Information = Literal["digest", "metrics", "logs", "traces", "changes"]

# These change the telemetry, so they also apply to a design without a model.
VIEW_SETTINGS = ("pseudonyms", "withhold", "alert_delay_seconds", "perturbations")


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_wrap_in_list)]
WithheldInformation = Annotated[
    tuple[Information, ...], BeforeValidator(_wrap_in_list), AfterValidator(lambda names: tuple(sorted(set(names))))
]


class Perturbations(StrictModel):
    temperature: float | None = Field(default=None, ge=0, le=2)
    sample: int = Field(default=0, ge=0)
    wording: Literal["original", "light", "heavy"] = "original"
    pseudonyms: PseudonymMode = False
    deadline: bool = True  # Force an answer shortly before the time limit.
    repeat_protection: bool = True  # A repeated tool call returns only a reference to the earlier observation.
    withhold: WithheldInformation = ()
    alert_delay_seconds: float = 0.0  # Negative for an alert that precedes the fault.
    candidate_order: Literal["alphabetical", "shuffled"] = "alphabetical"
    extra_tools: Names = ()  # Registered with `register_tool`.
    perturbations: Names = ()  # Registered with `register_perturbation`, and applied in this order.

    def dump_view_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(VIEW_SETTINGS))
