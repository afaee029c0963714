"""The call graph of an incident, and the classification of its nodes."""

import re

from rcalab.telemetry.anomalies.analysis import analyze_incident
from rcalab.telemetry.incident import Incident
from rcalab.telemetry.name_tokens import get_analysis_input

_DATA_STORE_WORD = re.compile(
    r"(db|database|mongo(db)?|mysql|mariadb|postgres(ql)?|redis|memcached?|cassandra|elasticsearch|etcd)\d*"
)


def get_call_edges(incident: Incident) -> list[tuple[str, str]]:
    """Return the sorted (caller, callee) pairs that occur in the spans of `incident`."""
    analysis_input, codec = get_analysis_input(incident)
    return codec.render_tokens(list(analyze_incident(analysis_input).graph))


def is_data_store(name: str) -> bool:
    """Return whether `name` is that of a database or cache. The digest ignores names, so it must not call this."""
    return any(_DATA_STORE_WORD.fullmatch(word) for word in re.split(r"[-_. ]", name.lower()))
