"""`connect_model`, and the API keys that it reads from the environment."""

import pytest

import rcalab
from rcalab.errors import InputError
from rcalab.models.messages import Message
from rcalab.models.providers import connect_model
from rcalab.models.spec import ModelSpec
from rcalab.models.standin import generate_reply
from tests.fakes.server import KEY, FakeServer
from tests.models.conversations import FIRST_REQUEST, open_client


def test_standin_is_connected():
    with open_client("standin", {}) as send:
        assert send(FIRST_REQUEST).message == generate_reply(FIRST_REQUEST)


def test_script_is_connected_without_json_translation():
    message = Message("assistant", "Hello.")
    with open_client(rcalab.scripted("greeter", lambda _: message, tools="json"), {}) as send:
        reply = send(FIRST_REQUEST)
    assert reply.message == message
    assert reply.finish == "stop"


def test_unregistered_script_is_rejected():
    with pytest.raises(InputError, match="No script is registered as 'unregistered'"):
        connect_model(ModelSpec.model_validate("scripted:unregistered"))


@pytest.mark.parametrize("api_key", [None, KEY])
def test_openai_variables_do_not_reach_compatible_server(api_key):
    environment = {f"OPENAI_{name}": "private" for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID")}
    environment["OPENAI_CUSTOM_HEADERS"] = "X-Team: private\nAuthorization: Bearer private\nUser-Agent: private"
    with FakeServer("compatible", key=api_key) as server, open_client(server.model, server.env | environment) as send:
        assert send(FIRST_REQUEST).message.calls
    assert "private" not in repr(server.headers)
    assert server.headers[0].get("authorization") == (f"Bearer {api_key}" if api_key else None)


@pytest.mark.parametrize("provider", ["gemini", "openai"])
def test_shorthand_reads_settings_from_environment(provider):
    with FakeServer(provider) as server:
        environment = {name: f' "{value}"\r\n' if value == KEY else value for name, value in server.env.items()}
        environment["GOOGLE_GENAI_USE_VERTEXAI"] = "true"
        with open_client(f"{provider}:{server.name}", environment) as send:
            assert send(FIRST_REQUEST).message.calls


@pytest.mark.parametrize(
    ("model", "environment", "variable"),
    [
        ("gemini:gemini-3.1-flash-lite", {}, "GEMINI_API_KEY"),
        ("openai:gpt-6-luna", {"OPENAI_API_KEY": " "}, "OPENAI_API_KEY"),
        ("openai:gpt-6-luna", {"OPENAI_API_KEY": "secret\nsecret"}, "OPENAI_API_KEY"),
        ({"provider": "openai", "name": "gpt-6-luna", "api_key_env": "MY_KEY"}, {"OPENAI_API_KEY": "secret"}, "MY_KEY"),
    ],
)
def test_key_error_names_the_variable(model, environment, variable):
    with pytest.raises(InputError, match=variable) as raised, open_client(model, environment):
        pass
    assert "secret" not in str(raised.value)
