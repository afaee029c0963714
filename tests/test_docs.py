"""The manual's Python examples run, and its relative links resolve."""

import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests.support.paths import REPOSITORY_ROOT

README = REPOSITORY_ROOT / "README.md"
MANUAL_PAGES = sorted((REPOSITORY_ROOT / "docs").glob("*.md"))
DIRECTORY_READMES = [REPOSITORY_ROOT / name / "README.md" for name in ("data", "outputs")]
PAGES = [README, *DIRECTORY_READMES, *MANUAL_PAGES]


def read_examples(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def read_relative_links(page: Path) -> list[str]:
    return re.findall(r"\]\((?!http)([^)]*)\)", page.read_text(encoding="utf-8"))


def read_anchors(page: Path) -> list[str]:
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def is_link_valid(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in read_anchors(target))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if read_examples(page)], ids=lambda page: page.name)
def test_examples_run(page, project_directory):
    for directory_name in ("params", "notebooks"):
        shutil.copytree(REPOSITORY_ROOT / directory_name, project_directory / directory_name, dirs_exist_ok=True)
    # A page's examples share one namespace, because later ones use the variables of earlier ones.
    namespace = {"__name__": "example"}
    for number, example in enumerate(read_examples(page), 1):
        exec(compile(example, f"{page.name}, example {number}", "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(REPOSITORY_ROOT).as_posix())
def test_relative_links_resolve(page):
    broken_links = [link for link in read_relative_links(page) if not is_link_valid(page, link)]
    assert broken_links == []


def test_readme_links_to_every_page():
    links = read_relative_links(README)
    unlisted_pages = [page.name for page in MANUAL_PAGES if f"docs/{page.name}" not in links]
    assert unlisted_pages == []
