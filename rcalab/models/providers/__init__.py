"""Creates the `Model` that a `ModelSpec` describes."""

import os
import re

from rcalab.errors import InputError
from rcalab.models.messages import Model
from rcalab.models.scripted import ScriptedModel, get_script
from rcalab.models.spec import PROVIDERS, ModelSpec
from rcalab.models.standin import generate_reply


def connect_model(spec: ModelSpec) -> Model:
    """Return the model for `spec`. Call this, and await `close`, in the event loop that sends the requests."""
    if spec.provider == "standin":
        return ScriptedModel(generate_reply)
    if spec.provider == "scripted":
        return ScriptedModel(get_script(spec.name))
    api_key = read_api_key(spec)

    # The HTTP client and the SDKs are slow to import, and a study needs at most a few of them.
    from rcalab.models.providers.base import Adapter
    from rcalab.models.providers.json_tool_calls import JsonToolCallModel

    adapter: Adapter
    match spec.provider:
        case "gemini":
            from rcalab.models.providers.gemini import GeminiAdapter

            adapter = GeminiAdapter(spec, api_key)
        case "openai":
            from rcalab.models.providers.openai_responses import ResponsesAdapter

            adapter = ResponsesAdapter(spec, api_key)
        case "compatible":
            from rcalab.models.providers.chat_completions import ChatCompletionsAdapter

            adapter = ChatCompletionsAdapter(spec, api_key)
    return JsonToolCallModel(adapter) if spec.tools == "json" else adapter


def read_api_key(spec: ModelSpec) -> str:
    """Return the API key for `spec` from the environment, or an empty string if it has no key variable."""
    variables = (spec.api_key_env,) if spec.api_key_env else PROVIDERS[spec.provider].key_variables
    for variable in variables:
        # On Windows, `set KEY="..."` keeps the quotes in the value.
        if api_key := os.environ.get(variable, "").strip().strip("\"'"):
            if not re.fullmatch("[!-~]+", api_key):
                raise InputError(f"{variable} contains a character that is invalid in an API key. Copy the key again.")
            return api_key
    if variables:
        raise InputError(f"model {spec.label}: needs a key. Set the environment variable {variables[-1]}.")
    return ""
