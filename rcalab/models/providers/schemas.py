"""Converts a JSON Schema to the subset that a provider enforces. Replies are validated against the full schema."""

from collections.abc import Iterator

from rcalab.models.json_values import JsonObject

COMMON_KEYWORDS = ("type", "description", "enum", "required", "minItems", "maxItems", "minimum", "maximum")
LIST_KEYWORDS = ("anyOf", "oneOf", "prefixItems")
# Gemini rejects a schema whose grammar has too many states. Its limit is undocumented, and these are below the
# sizes that users report as rejected.
GEMINI_MAX_ENUM_VALUES = 100
GEMINI_MAX_ITEMS = 10
OPENAI_MAX_ENUM_VALUES = 1000
OPENAI_MAX_VALUES_PER_ENUM = 250  # A larger enum also has a limit on its characters.


def filter_gemini_keywords(schema: JsonObject) -> JsonObject:
    return _copy_keywords(schema, (*COMMON_KEYWORDS, "format"))


def build_gemini_response_schema(schema: JsonObject) -> JsonObject:
    schema = filter_gemini_keywords(schema)
    for subschema in _iterate_subschemas(schema):
        if subschema.get("maxItems", 0) > GEMINI_MAX_ITEMS:
            del subschema["maxItems"]
    _remove_largest_enums(schema, GEMINI_MAX_ENUM_VALUES, GEMINI_MAX_ENUM_VALUES)
    return schema


def build_openai_response_format(schema: JsonObject) -> JsonObject:
    """Return the named format for `schema`. It is strict, unless it has a mapping, a tuple or an untyped value."""
    strict_schema = _copy_keywords(schema, COMMON_KEYWORDS)
    subschemas = list(_iterate_subschemas(strict_schema))
    if not all(map(_supports_strict_mode, subschemas)):
        return {"name": "action", "schema": schema, "strict": False}
    for subschema in subschemas:
        if subschema.get("type") == "object":
            # Strict mode requires every property, so an optional one becomes nullable.
            properties = subschema["properties"]
            for name in properties.keys() - subschema.get("required", ()):
                properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
            subschema.update(required=list(properties), additionalProperties=False)
    _remove_largest_enums(strict_schema, OPENAI_MAX_ENUM_VALUES, OPENAI_MAX_VALUES_PER_ENUM)
    return {"name": "action", "schema": strict_schema, "strict": True}


def _supports_strict_mode(schema: JsonObject) -> bool:
    if schema.get("additionalProperties") or "oneOf" in schema or "prefixItems" in schema:
        return False
    if schema.get("type") == "object":
        return "properties" in schema
    return "type" in schema or "anyOf" in schema


def _remove_largest_enums(schema: JsonObject, max_total_values: int, max_values_per_enum: int) -> None:
    """Remove enums from `schema` until it fits both limits. Of equal ones, an array's (the ranking) is removed last."""
    subschemas = list(_iterate_subschemas(schema))
    item_schema_ids = {id(subschema["items"]) for subschema in subschemas if "items" in subschema}
    enum_schemas = [subschema for subschema in subschemas if "enum" in subschema]
    enum_schemas.sort(key=lambda subschema: (-len(subschema["enum"]), id(subschema) in item_schema_ids))
    value_count = sum(len(subschema["enum"]) for subschema in enum_schemas)
    for subschema in enum_schemas:
        if value_count > max_total_values or len(subschema["enum"]) > max_values_per_enum:
            value_count -= len(subschema.pop("enum"))


def _copy_keywords(schema: JsonObject, keywords: tuple[str, ...]) -> JsonObject:
    """Return a deep copy of `schema` that has only its structure and `keywords`."""
    copy = {key: value for key, value in schema.items() if key in keywords}
    if "const" in schema:
        copy["enum"] = [schema["const"]]
    if "properties" in schema:
        copy["properties"] = {name: _copy_keywords(field, keywords) for name, field in schema["properties"].items()}
    for key in ("items", "additionalProperties"):
        if key in schema:
            copy[key] = _copy_keywords(schema[key], keywords) if isinstance(schema[key], dict) else schema[key]
    for key in LIST_KEYWORDS:
        if key in schema:
            copy[key] = [_copy_keywords(subschema, keywords) for subschema in schema[key]]
    return copy


def _iterate_subschemas(schema: JsonObject) -> Iterator[JsonObject]:
    yield schema
    children = [*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")]
    children += [child for key in LIST_KEYWORDS for child in schema.get(key, ())]
    for child in children:
        if isinstance(child, dict):
            yield from _iterate_subschemas(child)
