"""The keys of incident.yaml."""

from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, field_validator

from rcalab.errors import format_suggestion
from rcalab.telemetry.ingest.source import HEADER_SYNONYMS
from rcalab.telemetry.ingest.values import normalize_service_name
from rcalab.telemetry.schema import Alert
from rcalab.validation import StrictModel


def _wrap_single_name(names: object) -> object:
    if names is None:
        return ()
    return [names] if isinstance(names, str) else names


type _ServiceName = Annotated[str, AfterValidator(normalize_service_name)]
type _ServiceNames = Annotated[tuple[_ServiceName, ...], BeforeValidator(_wrap_single_name)]


class IngestSettings(StrictModel):
    """All but `ignore` are also parameters of `Incident.from_frames`."""

    at: object = None  # The alert time. Its string form is parsed like a cell of a time column.
    timezone: str | None = None
    date_format: str | None = None
    decimal: Literal[".", ","] | None = None
    columns: dict[str, str] | None = None  # The user's header or label, by the name of the column in the schema.
    ignore: Annotated[tuple[str, ...], BeforeValidator(_wrap_single_name)] = ()
    services: _ServiceNames = ()
    aliases: dict[str, _ServiceNames] | None = None
    application: _ServiceNames = ()
    call_graph: dict[str, _ServiceNames] | None = None
    alerted: Alert | None = None

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str | None) -> str | None:
        if timezone is not None and timezone not in available_timezones():
            raise ValueError(f"{timezone!r} is not a time zone.{format_suggestion(timezone, available_timezones())}")
        return timezone

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, date_format: str | None) -> str | None:
        if date_format is not None and "%" not in date_format:
            raise ValueError(f'{date_format!r} is not a strptime pattern such as "%d/%m/%Y %H:%M:%S".')
        return date_format

    @field_validator("columns")
    @classmethod
    def _validate_columns(cls, columns: dict[str, str] | None) -> dict[str, str] | None:
        for name in columns or ():
            if name not in HEADER_SYNONYMS:
                raise ValueError(f"{name!r} is not a column of the schema.{format_suggestion(name, HEADER_SYNONYMS)}")
        return columns
