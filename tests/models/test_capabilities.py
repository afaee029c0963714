import pytest

from rcalab.errors import InputError
from rcalab.models.capabilities import validate_model_settings
from rcalab.models.spec import ModelSpec


def build_spec(name, thinking=None, base_url="http://127.0.0.1:8080/v1"):
    return ModelSpec(provider="compatible", name=name, thinking=thinking, base_url=base_url)


@pytest.mark.parametrize(
    ("name", "thinking", "temperature"),
    [
        ("gemini-3.1-flash-lite", "minimal", 0),
        ("gemini-3.8-flash", "LOW", None),
        ("gemini-2.5-flash", None, 0),
        ("gpt-6-luna", "none", 0),
        ("gpt-6.1-terra", "none", 1),
        ("gpt-5.4", None, 0),
        ("gpt-4.1", None, 0),
        ("deepseek-flash", "none", 0),
        ("gpt-oss:20b", "low", 0),
        ("claude-haiku-4-5", None, 1),
        ("claude-sonnet-4-20250514", None, 0),
        ("anthropic/claude-4.5-haiku-20251001", None, 0),
        ("gpt-5.4-2026-03-05", None, 0),
        ("gpt-5-2025-08-07", "minimal", None),
        ("models/gemini-3.1-flash-lite-preview-03-2026", "minimal", 0),
        ("/models/SmolLM2-1.7B.gguf", None, 0),
    ],
)
def test_supported_settings_are_accepted(name, thinking, temperature):
    assert validate_model_settings(build_spec(name, thinking), temperature) is None


@pytest.mark.parametrize(
    ("name", "thinking", "temperature", "expected_message"),
    [
        ("gemini-3.1-flash-lite", "xhigh", None, "Choose from: minimal"),
        ("gemini-3.1-flash-lite", None, 2.5, "from 0 to 2"),
        ("gemini-3.8-flash", "minimal", None, "Choose from: low"),
        ("gemini-3.8-flash", None, 0, "ignores a temperature"),
        ("google/gemini-3.5-flash", None, 1, "ignores a temperature"),
        ("gemini-flash-latest", None, 0, "ignores a temperature"),
        ("gemini-2.5-flash", "low", None, "Leave `thinking` out"),
        ("gpt-6-luna", None, 0, "thinking: none"),
        ("gpt-6.1-sol", "none", None, "Choose from: low"),
        ("gpt-5.4", "low", 0, "thinking: none"),
        ("gpt-5-mini", "minimal", 0, "`temperature` out[.]"),
        ("o4-mini", None, 0, "`temperature` out[.]"),
        ("deepseek-flash", None, 0, "thinking: none"),
        ("claude-haiku-4-5", "high", None, "ignores `thinking`"),
        ("claude-haiku-4-5", None, 1.5, "from 0 to 1"),
        ("us.anthropic.claude-sonnet-4-6-v1:0", None, 1.5, "from 0 to 1"),
        ("claude-opus-4-7", None, 0, "ignores a temperature"),
        ("anthropic/claude-sonnet-5.5", None, 0, "ignores a temperature"),
        ("smollm2", "hihg", 0, "Choose from"),
    ],
)
def test_unsupported_settings_are_rejected(name, thinking, temperature, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_model_settings(build_spec(name, thinking), temperature)


def test_openai_host_requires_native_provider():
    with pytest.raises(InputError, match="Write openai:gpt-6-luna"):
        validate_model_settings(build_spec("gpt-6-luna", base_url="https://api.openai.com/v1"), None)


def test_claude_can_think_through_openrouter():
    spec = build_spec("anthropic/claude-haiku-4.5", "high", base_url="https://openrouter.ai/api/v1")
    assert validate_model_settings(spec, None) is None


def test_served_model_is_validated():
    with pytest.raises(InputError, match="ignores a temperature"):
        validate_model_settings(build_spec("gemini-2.5-flash"), 0, served_name="gemini-3.8-flash")


def test_deepseek_alias_keeps_its_thinking_mode():
    assert validate_model_settings(build_spec("deepseek-chat"), 0, served_name="deepseek-flash") is None
