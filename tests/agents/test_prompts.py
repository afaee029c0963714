"""The tool schemas of a model with `tools: json`, whose replies are constrained by a grammar."""

import pytest

import rcalab
from rcalab.journal.events import ObservationEvent
from tests.support.scripts import create_scripted_model

pytestmark = pytest.mark.usefixtures("project_directory")


def iter_schemas(schema):
    yield schema
    for property_schema in schema.get("properties", {}).values():
        yield from iter_schemas(property_schema)
    if "items" in schema:
        yield from iter_schemas(schema["items"])


def get_citable_ids(request):
    return request.tools[-1].parameters["properties"]["claims"]["items"]["properties"]["observation"]["enum"]


@pytest.mark.parametrize("tool_mode", ["json", "native"])
def test_only_json_mode_enumerates_candidates(shop_incident, tool_mode):
    model, requests = create_scripted_model(tools=tool_mode)
    rcalab.diagnose(shop_incident, "single", model=model)
    first_tool, *_, submit_tool = requests[0].tools
    expected = list(shop_incident.services) if tool_mode == "json" else None
    assert submit_tool.parameters["properties"]["ranking"]["items"].get("enum") == expected
    assert first_tool.parameters["properties"]["service"].get("enum") == expected


@pytest.mark.slow
@pytest.mark.parametrize("design", ["commander", "investigator", "sharded"])
def test_grammar_bounds_every_length(shop_incident, start_server, design):
    server = start_server()
    assert rcalab.diagnose(shop_incident, design, model=server.model | {"tools": "json"}, cap_usd=9).ranking
    schemas = [
        schema for request in server.requests for tool in request.tools for schema in iter_schemas(tool.parameters)
    ]
    sized_schemas = [schema for schema in schemas if schema["type"] in ("string", "array")]
    assert sized_schemas
    assert [schema for schema in sized_schemas if not schema.keys() & {"enum", "maxLength", "maxItems"}] == []


@pytest.mark.slow
def test_grammar_enumerates_read_observations(shop_incident, start_server):
    server = start_server()
    run = rcalab.diagnose(shop_incident, "single", model=server.model | {"tools": "json"}, cap_usd=9)
    observation_ids = [event["id"] for event in run.get_events(ObservationEvent)]
    assert observation_ids
    assert get_citable_ids(server.requests[0]) == ["digest"]
    assert get_citable_ids(server.requests[-1]) == ["digest", *observation_ids]
