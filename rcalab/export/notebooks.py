"""Finds and copies the shipped notebooks, and renders a study's notebook as its report."""

import os
import shutil
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rcalab.errors import InputError, StudyStopped, format_suggestion
from rcalab.files import project_root, write_text

if TYPE_CHECKING:
    from rcalab.study.resolution import Study

TEMPLATE_PATTERNS = ("notebooks/*.ipynb", "notebooks/*.py", "params/**/*.yaml")
PROJECT_GITIGNORE = "outputs/\n/data/*/\n.ipynb_checkpoints/\n"


def get_template_directory() -> Path:
    """Return the installed package data: the shipped notebooks/ and params/."""
    return Path(str(distribution("rcalab").locate_file("rcalab/template")))


def find_notebook(name: str) -> Path:
    """Return the notebook `name` from the project or, if it has none, the shipped one."""
    root = project_root()
    directories = (root / "notebooks", root, get_template_directory() / "notebooks")
    for directory in directories:
        path = directory / f"{name.removesuffix('.ipynb')}.ipynb"
        if path.is_file():
            return path
    known_names = {path.stem for directory in directories for path in directory.glob("*.ipynb")}
    raise InputError(f"There is no notebook {name!r} under {root / 'notebooks'}.{format_suggestion(name, known_names)}")


def initialize_project(directory: Path) -> int:
    """Copy the shipped notebooks and parameter files that `directory` lacks, and return their number."""
    template = get_template_directory()
    copied_count = 0
    for pattern in TEMPLATE_PATTERNS:
        for source in template.glob(pattern):
            target = directory / source.relative_to(template)
            if not target.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, target)
                copied_count += 1
    if not (directory / ".gitignore").exists():
        write_text(directory / ".gitignore", PROJECT_GITIGNORE)
    return copied_count


def render_report(study: Study) -> Path:
    """Execute the notebook of `study` on its stored results, and return the path of the HTML report."""
    import papermill
    from nbconvert import HTMLExporter

    variant = study.variant
    variant.report_page.unlink(missing_ok=True)  # It shows earlier results, and must not survive a failure here.
    try:
        notebook = papermill.execute_notebook(
            _escape_braces(find_notebook(study.spec.notebook)),
            _escape_braces(variant.report_notebook),
            {"study": study.spec.model_dump(mode="json", exclude_defaults=True), "outputs": str(study.outputs.root)},
            kernel_name="python3",
            language="python",
            cwd=project_root(),
            progress_bar=False,
            request_save_on_cell_execute=False,
            kernel_manager_class=_create_kernel_manager_class(variant.root),
            extra_arguments=["--IPKernelApp.log_level=CRITICAL", "--HistoryManager.enabled=False"],
        )
    except papermill.PapermillExecutionError as error:
        raise StudyStopped(
            f"The results are stored, but {variant.report_notebook} failed: {error.ename}: {error.evalue}"
        ) from None
    exporter = HTMLExporter(  # type: ignore[no-untyped-call]
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        mathjax_url="",
        require_js_url="",
        mermaid_js_url="",
    )
    page, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": study.spec.name}})
    write_text(variant.report_page, page)
    return variant.report_page


def _escape_braces(path: Path) -> str:
    """papermill treats a path as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


def _create_kernel_manager_class(report_directory: Path) -> type:
    from jupyter_client.manager import AsyncKernelManager

    from rcalab.agents.session import REPORT_DIRECTORY_VARIABLE

    class ReportKernelManager(AsyncKernelManager):
        """Starts a kernel in this Python environment that renders the report in `report_directory`."""

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            self.kernel_spec_manager.kernel_dirs = []  # Ignore installed kernels, which may use another environment.
            await super().start_kernel(**options, env=os.environ | {REPORT_DIRECTORY_VARIABLE: str(report_directory)})

    return ReportKernelManager
