"""The registry of perturbations that transform an incident, and the built-in ones."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import polars as pl

from rcalab.errors import InputError, format_suggestion
from rcalab.perturbations.settings import Perturbations
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.tools import TABLE_NAMES_BY_SOURCE

type Transform = Callable[..., Incident]


@dataclass(frozen=True)
class IncidentPerturbation:
    function: Transform
    setting: str | None  # The arm setting that enables a built-in one. A user's is enabled by its name.

    def apply_to(self, incident: Incident, settings: Perturbations) -> Incident:
        """Return the transformed `incident`. It keeps its candidates, so that every arm chooses among the same."""
        if self.setting:
            result = self.function(incident, getattr(settings, self.setting))
        else:
            result = self._call_user_function(incident)
        if set(incident.services) <= set(result.services):
            return result
        return replace(result, extra_services=incident.services)

    def _call_user_function(self, incident: Incident) -> Incident:
        name = self.function.__name__
        try:
            result = self.function(incident)
        except Exception as error:
            raise InputError(f"The perturbation {name!r} raised {type(error).__name__}: {error}") from error
        if not isinstance(result, Incident):
            raise InputError(f"The perturbation {name!r} returned {type(result).__name__}, not an Incident.")
        for table_name, table in incident.tables.items():
            if result.tables[table_name].schema != table.schema:
                raise InputError(
                    f"The perturbation {name!r} changed the columns of `{table_name}`, which are {table.columns}."
                )
        return result


_perturbations: dict[str, IncidentPerturbation] = {}


def register_perturbation[F: Transform](function: F) -> F:
    """Register `def name(incident) -> Incident`, which an arm applies with `perturbations: [name]`.

    It must be deterministic, and must return a changed copy, for example from `dataclasses.replace`. A built-in one
    has a second parameter, which is named after the arm setting that enables it.
    """
    name = function.__name__
    parameters = list(inspect.signature(function).parameters.values())
    is_built_in = function.__module__ == __name__
    has_required_extras = any(parameter.default is parameter.empty for parameter in parameters[1:])
    if not is_built_in and (not parameters or has_required_extras or inspect.iscoroutinefunction(function)):
        raise InputError(f"The perturbation {name!r} must be written as `def {name}(incident)`.")
    if name in _perturbations and _perturbations[name].setting:
        raise InputError(f"rcalab already has a perturbation called {name!r}. Rename your function.")
    _perturbations[name] = IncidentPerturbation(function, parameters[1].name if is_built_in else None)
    return function


def select_perturbations(settings: Perturbations) -> Sequence[IncidentPerturbation]:
    """Return what `settings` enable, in the order of application: the user's, then the built-in ones."""
    user_names = [name for name, perturbation in _perturbations.items() if not perturbation.setting]
    if unknown := [name for name in settings.perturbations if name not in user_names]:
        advice = format_suggestion(unknown[0], user_names) or " Define it with @rcalab.register_perturbation."
        raise InputError(f"there is no perturbation {unknown[0]!r}.{advice}")
    built_in = [entry for entry in _perturbations.values() if entry.setting and getattr(settings, entry.setting)]
    return (*(_perturbations[name] for name in settings.perturbations), *built_in)


@register_perturbation
def delay_alert(incident: Incident, alert_delay_seconds: float) -> Incident:
    """Move the alert, which is time 0, later. The telemetry still ends where it did."""
    shifted_time = pl.col("time") - alert_delay_seconds
    return replace(incident, **{name: table.with_columns(shifted_time) for name, table in incident.tables.items()})  # type: ignore[arg-type]


@register_perturbation
def withhold_telemetry(incident: Incident, withhold: Collection[str]) -> Incident:
    empty_tables = {
        name: incident.tables[name].clear() for kind, name in TABLE_NAMES_BY_SOURCE.items() if kind in withhold
    }
    return replace(incident, **empty_tables) if empty_tables else incident  # type: ignore[arg-type]
