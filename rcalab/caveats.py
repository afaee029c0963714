"""The notices that accompany results, and the text helpers that format them."""

import html
from collections.abc import Iterable

STANDIN_NOTICE = "Run with the stand-in, which is not a language model: its tokens, dollars and times are notional."
SIMULATED_NOTICE = "The telemetry is simulated, not real."


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_redaction_notice(secret_count: int) -> str:
    return f"Redacted {format_count(secret_count, 'secret')} (credentials or e-mail addresses) from the telemetry."


def wrap_html(markup: str, notices: Iterable[str]) -> str:
    """Return `markup` followed by the escaped `notices`, in a container that MathJax does not typeset."""
    body = markup + "".join(f"<p><small>{html.escape(notice)}</small></p>" for notice in notices)
    return f'<div class="tex2jax_ignore mathjax_ignore" style="overflow-x: auto">{body}</div>'
