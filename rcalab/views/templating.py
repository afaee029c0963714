"""Rendering of the Jinja templates in templates/."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rcalab.caveats import format_count
from rcalab.files import encode_json

_ENVIRONMENT = Environment(
    loader=PackageLoader("rcalab.views"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(json=encode_json, commas="{:,}".format, format_count=format_count)


def render_template(name: str, /, **variables: object) -> str:
    """Render templates/`name` without leading whitespace. Values are HTML-escaped, and an undefined name raises."""
    return _ENVIRONMENT.get_template(name).render(variables).lstrip()
