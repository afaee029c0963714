import pytest
from pydantic import ValidationError

from rcalab.errors import InputError
from rcalab.models.messages import Usage
from rcalab.models.spec import ModelSpec, Price, list_key_variables
from rcalab.validation import validate_settings

LOCAL_MODEL = {"provider": "compatible", "name": "smollm2", "base_url": "http://127.0.0.1:8080/v1"}
SECRET = "Zq7Lm2Xc9Vb4Nn8Kk3Jj6Hh1"


def parse_spec(model):
    return validate_settings(ModelSpec, model, "model")


def get_local_identity(**settings):
    return parse_spec(LOCAL_MODEL | settings).get_identity()


@pytest.mark.parametrize(
    ("model", "label"),
    [
        ("standin", "standin"),
        ({"provider": "standin"}, "standin"),
        (" gemini: models/gemini-3.8-flash", "gemini:gemini-3.8-flash"),
        ("openai:ft:gpt-4.1:team", "openai:ft:gpt-4.1:team"),
        (LOCAL_MODEL | {"name": "llama3:8b", "api_key_env": "AZURE_OPENAI_API_KEY_2"}, "compatible:llama3:8b"),
    ],
)
def test_spec_round_trip(model, label):
    spec = parse_spec(model)
    assert spec.label == label
    assert parse_spec(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(
    ("model", "expected_message"),
    [
        ("gemini-3.8-flash", "gemini:NAME"),
        ("gemini", "gemini:NAME"),
        ("compatible:llama", "base_url"),
        ("", "standin"),
        ({"provider": "opnai", "name": "o3"}, "Did you mean 'openai'"),
        ({"provider": ["openai"], "name": "o3"}, "unknown provider"),
        ({"provider": "gemini"}, "'name' is required"),
        ({"provider": "compatible", "name": "llama"}, "needs a `base_url`"),
        (LOCAL_MODEL | {"base_url": "localhost:8080"}, "such as http://"),
        (LOCAL_MODEL | {"base_url": "http://localhost:80800"}, "such as http://"),
        (LOCAL_MODEL | {"thinking": False}, "such as none"),
        (LOCAL_MODEL | {"tool": "json"}, "Did you mean 'tools'"),
        (LOCAL_MODEL | {"price": {"input": -1, "output": 0}}, "price.input"),
    ],
)
def test_invalid_spec_is_rejected(model, expected_message):
    with pytest.raises(InputError, match=expected_message):
        parse_spec(model)


@pytest.mark.parametrize(
    "model",
    [
        f"openai:sk-proj-{SECRET}",
        LOCAL_MODEL | {"api_key": f"sk-{SECRET}"},
        *(LOCAL_MODEL | {"api_key_env": key} for key in (SECRET, f"gsk_{SECRET}", f"{SECRET[:12]}_{SECRET[12:]}")),
        LOCAL_MODEL | {"api_key_env": f"MY_KEY={SECRET}"},
        LOCAL_MODEL | {"base_url": f"https://me:{SECRET}@example.org/v1"},
        LOCAL_MODEL | {"base_url": f"https://example.org/v1?key={SECRET}"},
        LOCAL_MODEL | {"base_url": f"https://example.org/sk-{SECRET}/v1"},
    ],
)
def test_pasted_key_is_rejected_without_quoting_it(model):
    with pytest.raises(InputError, match="api_key_env") as input_error:
        parse_spec(model)
    with pytest.raises(ValidationError) as validation_error:
        ModelSpec.model_validate(model)
    assert SECRET[:10] not in f"{input_error.value} {validation_error.value}"


def test_endpoint_path_is_removed_from_base_url():
    assert (
        parse_spec(LOCAL_MODEL | {"base_url": "http://127.0.0.1:8080/v1/chat/completions/"}).base_url
        == LOCAL_MODEL["base_url"]
    )


def test_identity_keys_are_stable():
    assert get_local_identity() == {
        "provider": "compatible",
        "name": "smollm2",
        "tools": "native",
        "thinking": None,
        "max_output_tokens": 4096,
        "context": None,
        "server": "localhost",
    }


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": "http://localhost:9/api"},
        {"api_key_env": "K"},
        {"timeout": 9},
        {"tools": "native"},
        {"price": {"input": 1, "output": 1}},
    ],
)
def test_identity_ignores_settings_that_do_not_affect_replies(settings):
    assert get_local_identity(**settings) == get_local_identity()


@pytest.mark.parametrize(
    "settings",
    [
        {"name": "other"},
        {"tools": "json"},
        {"thinking": "low"},
        {"max_output_tokens": 200},
        {"context": 4096},
        {"base_url": "http://gpu.example.org:8080/v1"},
        {"provider": "openai"},
    ],
)
def test_identity_includes_settings_that_affect_replies(settings):
    assert get_local_identity(**settings) != get_local_identity()


@pytest.mark.parametrize("name", ["local", "default", "my-model", "model.gguf", "local-model"])
def test_identity_of_placeholder_name_includes_port(name):
    identity = get_local_identity(name=name, base_url="http://127.0.0.1:8080/v1")
    assert identity == get_local_identity(name=name, base_url="http://localhost:8080/v1")
    assert identity != get_local_identity(name=name, base_url="http://127.0.0.1:8081/v1")


@pytest.mark.parametrize(
    ("model", "is_offline", "is_billed"),
    [("standin", True, False), ("scripted", True, True), ("openai:o3", False, True), (LOCAL_MODEL, False, True)],
)
def test_provider_properties(model, is_offline, is_billed):
    spec = parse_spec(model)
    assert spec.is_offline == is_offline
    assert spec.is_billed == is_billed


def test_key_variables_cover_all_providers():
    assert list_key_variables() == {"GOOGLE_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY"}


@pytest.mark.parametrize(
    ("usage", "expected_micro_usd"),
    [
        (Usage(10, 0, cached=30), 130),
        (Usage(10, 1, cached=-5), 200),
        (Usage(-1, -1), 0),
        (Usage(0, 1, thinking=3), 300),
    ],
)
def test_inconsistent_usage_never_lowers_cost(usage, expected_micro_usd):
    assert Price(input=10, cached=1, output=100).cost(usage) * 10**6 == expected_micro_usd
