import json

import pytest

import rcalab
from rcalab.models.messages import encode_tool_schema
from rcalab.models.standin import generate_reply
from rcalab.telemetry.digest import MAX_CHARS
from rcalab.telemetry.incident import Incident
from tests.support.incident_builders import build_bank_incident, build_metrics
from tests.support.scripts import create_scripted_model

MAX_FIRST_REQUEST_CHARS = 8000


@pytest.mark.slow
@pytest.mark.parametrize("wording", ["original", "light", "heavy"])
def test_first_request_is_short(wording):
    """The worst case of the public benchmarks: 46 long service names, every tool, and a digest of the maximum size."""
    bank = build_bank_incident()
    metrics = build_metrics({(f"ts-component-{index:02}-service", "cpu"): (5, 5) for index in range(42)})
    incident = Incident(metrics, bank.logs, bank.spans, bank.changes)
    model, requests = create_scripted_model(generate_reply)
    rcalab.diagnose(incident, "single", model=model, wording=wording)
    request = requests[0]
    schemas = json.dumps([*map(encode_tool_schema, request.tools)], separators=(",", ":"))
    char_count = len(request.system) + len(schemas) + len(request.messages[0].text)
    assert char_count - len(rcalab.digest(incident).text) + MAX_CHARS < MAX_FIRST_REQUEST_CHARS
