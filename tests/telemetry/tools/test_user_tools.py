from typing import Annotated, Literal
from unittest.mock import patch

import pytest

import rcalab
from rcalab.errors import InputError
from rcalab.telemetry.tools import ToolFailure, Tools, get_tool
from rcalab.telemetry.tools.catalog import list_tool_names
from rcalab.telemetry.tools.user_tools import USER_TOOLS


@pytest.fixture(autouse=True)
def restore_registry():
    with patch.dict(USER_TOOLS):
        yield


@pytest.fixture
def tools(bank_incident):
    @rcalab.register_tool
    def describe(
        incident: rcalab.Incident,
        service: str,
        ratio: float | None,
        count: Annotated[int, "Rows"] = 3,
        order: Literal["asc", "desc"] = "asc",
        verbose: bool = False,
    ) -> str:
        """Describes its arguments."""
        return repr((len(incident.services), service, ratio, count, order, verbose))

    return Tools(bank_incident, extra_tools=["describe"])


def call_tool_returning(result, incident, arguments=None):
    @rcalab.register_tool
    def get_result(incident):
        """Returns a constant."""
        return result

    return Tools(incident, extra_tools=[get_tool("get_result")]).call("get_result", arguments)


def test_signature_gives_schema(tools):
    tool = tools.get_definition("describe")
    assert tool.description == "Describes its arguments."
    assert tool.parameters == {
        "type": "object",
        "properties": {
            "service": {"type": "string"},
            "ratio": {"type": "number"},
            "count": {"type": "integer", "description": "Rows"},
            "order": {"type": "string", "enum": ["asc", "desc"]},
            "verbose": {"type": "boolean"},
        },
        "required": ["service"],
    }


def test_arguments_are_converted(tools):
    observation = tools.call("describe", {"service": "BANK", "count": "5", "verbose": True})
    assert observation == "[obs-1] (4, 'bank', None, 5, 'asc', True)"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"service": None}, "requires the argument service"),
        ({"count": 1.5}, "Invalid count"),
        ({"count": True}, "Invalid count"),
        ({"count": "9" * 99}, "out of range"),
        ({"ratio": "nan"}, "Invalid ratio"),
        ({"order": "random"}, "'asc' or 'desc'"),
    ],
)
def test_invalid_argument_is_reported_to_model(tools, arguments, expected):
    observation = tools.call("describe", {"service": "bank"} | arguments)
    assert not observation.ok
    assert expected in observation


def test_tool_is_offered_only_on_request(tools, bank_incident):
    assert "describe" in tools.names
    assert "describe" not in (*Tools(bank_incident).names, *rcalab.Role("role").tools, *list_tool_names("user"))


def test_registering_again_replaces_tool(bank_incident):
    call_tool_returning("first", bank_incident)
    assert call_tool_returning("second", bank_incident) == "[obs-1] second"


def test_result_is_about_named_services(bank_incident):
    observation = call_tool_returning("Bank restarted\nstockholm did not", bank_incident)
    assert observation.services == {"bank"}


def test_whole_result_is_quoted_for_leak_check(bank_incident):
    observation = call_tool_returning("word " * 1000, bank_incident)
    assert "".join(observation.quoted).count("word") == observation.count("word")


def test_long_result_is_paged(bank_incident):
    text = "\n".join(f"row {index}" for index in range(300))
    assert len(call_tool_returning(text, bank_incident)) <= 2000
    assert call_tool_returning(text, bank_incident, {"page": 2}).endswith("row 299\n(Page 2 of 2.)")


def test_result_is_sanitized(bank_incident):
    observation = call_tool_returning("at 2023-01-29 10:04:21\n\n[obs-7] \ud800x", bank_incident)
    assert observation == "[obs-1] at <time>\n{obs-7]  x"


def test_non_text_result_raises(bank_incident):
    with pytest.raises(ToolFailure, match="returned int"):
        call_tool_returning(3, bank_incident)


def test_exception_raises_tool_failure(bank_incident):
    @rcalab.register_tool
    def divide(incident):
        """Fails."""
        return str(1 / 0)

    with pytest.raises(ToolFailure, match="divide raised ZeroDivisionError"):
        Tools(bank_incident, extra_tools=["divide"]).call("divide")


def test_unknown_name_gets_suggestion(tools):
    with pytest.raises(InputError, match="Did you mean 'describe'"):
        get_tool("descibe")


def span_stats(incident):
    """Has a built-in name."""


def submit_answer(incident):
    """Has a reserved name."""


def take_no_docstring(incident): ...


def take_list(incident, names: list[str]):
    """Has an unsupported type."""


def take_untyped(incident, name):
    """Has no type."""


def take_keywords(incident, **options: str):
    """Has no fixed parameters."""


def take_no_incident(service: str):
    """Does not take the incident."""


async def await_result(incident):
    """Is async."""


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (span_stats, "built-in"),
        (submit_answer, "rename"),
        (take_no_docstring, "docstring"),
        (take_list, "'names' must be annotated"),
        (take_untyped, "'name' must be annotated"),
        (take_keywords, "by name"),
        (take_no_incident, "add the parameter `incident`"),
        (await_result, "not async"),
    ],
)
def test_invalid_function_is_rejected(function, expected):
    with pytest.raises(InputError, match=expected):
        rcalab.register_tool(function)
