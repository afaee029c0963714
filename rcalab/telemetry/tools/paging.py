"""Splitting of a tool's result into pages that each fit in an observation."""

from collections.abc import Iterator, Sequence

from rcalab.telemetry.observation import Line
from rcalab.telemetry.tools.definition import ToolError

FOOTER_RESERVED_CHARS = len("\n(Page 9999 of 9999. Pass page=9999 for more.)")


def select_page(lines: Sequence[Line], page_number: int, max_chars: int) -> list[Line]:
    """Return page `page_number` of `lines`, counting from 1. Joined by line breaks, it has at most `max_chars`."""
    fits_one_page = sum(len(line.text) + 1 for line in lines) - 1 <= max_chars
    pages = [list(lines)] if fits_one_page else _split_pages(lines, max_chars - FOOTER_RESERVED_CHARS)
    if page_number > len(pages):
        raise ToolError(f"No such page. The last page of this result is {len(pages)}.")
    if fits_one_page:
        return pages[0]
    hint = f" Pass page={page_number + 1} for more." if page_number < len(pages) else ""
    return [*pages[page_number - 1], Line(f"(Page {page_number} of {len(pages)}.{hint})")]


def _split_pages(lines: Sequence[Line], max_chars: int) -> list[list[Line]]:
    pages: list[list[Line]] = []
    remaining_chars = 0
    for line in lines:
        for part in _wrap_line(line, max_chars):
            if not pages or len(part.text) > remaining_chars:
                pages.append([])
                remaining_chars = max_chars
            pages[-1].append(part)
            remaining_chars -= len(part.text) + 1
    return pages


def _wrap_line(line: Line, max_chars: int) -> Iterator[Line]:
    """Split `line` into parts of at most `max_chars`, at spaces if possible, each with its share of `quoted`."""
    text = line.text
    if len(text) <= max_chars:
        yield line
        return
    quoted_ranges = [(index, index + len(quote)) for quote in line.quoted if (index := text.find(quote)) >= 0]
    start = 0
    while start < len(text):
        end = start + max_chars
        if end < len(text):
            end = text.rfind(" ", start + 1, end) + 1 or end
        quoted = [text[max(start, first) : min(end, last)] for first, last in quoted_ranges]
        yield Line(text[start:end], line.services, tuple(filter(None, quoted)))
        start = end
