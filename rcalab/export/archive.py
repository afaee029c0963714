"""Writes a study as one zip archive with the layout of a project, so that a reader only has to unpack it."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import orjson
import yaml

from rcalab.datasets import BUILT_IN_DATASETS, resolve_dataset_path
from rcalab.datasets.splits import SPLIT_FORMAT_VERSION
from rcalab.errors import InputError
from rcalab.export.local_paths import PathRewriter
from rcalab.export.notebooks import find_notebook, get_template_directory
from rcalab.export.runs import iter_variant_runs, misses, validate_output_path
from rcalab.export.secret_scan import SecretScanner
from rcalab.files import PACKAGE_DIRECTORY, fingerprint, project_root, read_versioned_json, write_atomically
from rcalab.paths import VariantPaths, get_freeze_path, get_holdout_log_path, list_split_paths, resolve_project_path
from rcalab.study.arms import is_predictions_arm
from rcalab.study.preregistration import encode_log_entry, read_freeze_file, read_holdout_log
from rcalab.study.spec import NO_DATASET
from rcalab.study.storage import RESULTS_FORMAT_VERSION, open_study, require_manifest

README_TEMPLATE = """# {name}

A study made with rcalab {version}. {notes}

Its report, results and replays are in `{variant}`. They need no key and no telemetry.
With that version of rcalab and the dataset, these check every run against its record, and call no model:

    rcalab run "params/{name}.yaml" --replay{dataset_option}
    rcalab verify "params/{name}.yaml"{dataset_option}
"""

type ArchiveEntry = tuple[str, bytes]  # A name in the archive, and its content.


def export_archive(variant: VariantPaths, output_path: Path | None, keep_paths: bool) -> Path:
    """Write the archive of `variant`. Raises InputError if it would contain a secret or a local path."""
    archive = StudyArchive(VariantPaths(variant.root.resolve()))
    path = validate_output_path(output_path or Path(f"{archive.study_name}.zip"), b"PK")
    scanner = SecretScanner(archive.raw_spec)
    with write_atomically(path) as temporary_path, ZipFile(temporary_path, "w", ZIP_DEFLATED) as zip_file:
        for name, content in archive.iter_entries():
            scanner.check_entry(name, content)
            if not keep_paths and (local_path := archive.rewriter.find_path(content)):
                raise InputError(
                    f"{name} names {local_path} on this machine, and an edit would break the study's checks, so "
                    "nothing was written. Use a relative path there and run the study again, or pass --keep-paths."
                )
            zip_file.writestr(name, content)
    return path


class StudyArchive:
    """Selects the files of an archive, and rewrites the study's settings to refer to them."""

    def __init__(self, variant: VariantPaths) -> None:
        self._variant = variant
        self._manifest = require_manifest(variant)
        self._results = open_study(variant.root)
        self.study_name = self._manifest.study.name
        self.raw_spec = self._manifest.study.model_dump(mode="json")
        self.user_files: dict[str, Path] = {}  # By name in the archive.
        self._names_by_setting: dict[str, str] = {}
        self._replacements = {
            Path.home(): "~",
            Path(sys.prefix): "python",
            PACKAGE_DIRECTORY: "rcalab",
            get_template_directory(): "rcalab",
            project_root(): ".",
            variant.outputs.root: "outputs",
        }
        self._variant_name = variant.root.name
        self._relocate_dataset()
        self.raw_spec["designs"] = [self._add_user_file(path) for path in self.raw_spec["designs"]]
        self._add_referenced_files(self.raw_spec)
        self._add_notebook()
        self.rewriter = PathRewriter(self._replacements)

    @property
    def _variant_prefix(self) -> str:
        return f"outputs/studies/{self.study_name}/{self._variant_name}"

    def iter_entries(self) -> Iterator[ArchiveEntry]:
        """Yield the entries in the order that SecretScanner requires."""
        yield "README.md", self._render_readme().encode()
        parameters = yaml.safe_dump({"study": self.raw_spec}, sort_keys=False, allow_unicode=True)
        yield f"params/{self.study_name}.yaml", parameters.encode()
        yield from self._iter_registration_entries()
        for name, path in self.user_files.items():
            if not path.is_file():
                raise InputError(f"{path}: the study uses this file, and it no longer exists. Restore it.")
            yield name, self._clean_notebook(path, keep_outputs=False) if path.suffix == ".ipynb" else path.read_bytes()
        for record, _ in iter_variant_runs(self._variant):
            assert record.path
            yield f"outputs/{record.path.relative_to(self._variant.outputs.root).as_posix()}", record.path.read_bytes()
        for path, content in self._iter_variant_files():
            yield f"{self._variant_prefix}/{path.relative_to(self._variant.root).as_posix()}", content

    def _relocate_dataset(self) -> None:
        sources = [self._relocate_source(source) for source in self._manifest.study.dataset_sources]
        self.raw_spec["dataset"] = sources[0] if len(sources) == 1 else sources

    def _relocate_source(self, source: str) -> str:
        if source in (*BUILT_IN_DATASETS, NO_DATASET):
            return source
        path = resolve_dataset_path(source)
        # This suffix distinguished two datasets with one name on this machine.
        self._variant_name = self._variant_name.removesuffix(f"-{fingerprint(str(path), 4)}")
        self._replacements |= dict.fromkeys([path, resolve_project_path(source)], f"data/{path.name}")
        return f"data/{path.name}"

    def _add_user_file(self, setting: str) -> str:
        """Add the file at `setting`, and return its name. A file outside the project is moved to files/."""
        path = resolve_project_path(setting)
        if path.is_relative_to(project_root()) and ".." not in path.parts:
            name = path.relative_to(project_root()).as_posix()
        else:
            name = f"files/{len(self.user_files)}-{path.name}"
        self.user_files[name] = path
        self._names_by_setting[setting] = name
        self._replacements[path] = name
        return name

    def _add_referenced_files(self, settings: dict[str, Any]) -> None:
        """Add the prompts and predictions that `settings`, of a study or an arm, refer to at any depth."""
        for key in ("prompts", "path") if is_predictions_arm(settings) else ("prompts",):
            if isinstance(settings.get(key), str):
                settings[key] = self._add_user_file(settings[key])
        members = settings["of"] if isinstance(settings.get("of"), list) else [settings.get("of")]
        arms = [*settings.get("arms", {}).values(), *settings.get("labellers", {}).values()]
        for nested_settings in (*arms, *members, settings.get("judge")):
            if isinstance(nested_settings, dict):
                self._add_referenced_files(nested_settings)

    def _add_notebook(self) -> None:
        with suppress(InputError):  # A study that was run without a report may name a notebook that does not exist.
            path = find_notebook(self.raw_spec["notebook"])
            self.raw_spec["notebook"] = path.stem
            self.user_files[f"notebooks/{path.name}"] = path
            self._replacements[path] = f"notebooks/{path.name}"

    def _render_readme(self) -> str:
        dataset = self.raw_spec["dataset"]
        return README_TEMPLATE.format(
            name=self.study_name,
            version=self._manifest.rcalab,
            notes=" ".join(self._results.notes()),
            variant=self._variant_prefix,
            dataset_option=f' --dataset "{dataset}"' if isinstance(dataset, str) and "/" in dataset else "",
        )

    def _iter_variant_files(self) -> Iterator[tuple[Path, bytes]]:
        variant = self._variant
        file_hashes = {
            self._names_by_setting.get(setting, setting): file_hash
            for setting, file_hash in self._manifest.file_hashes.items()
        }
        manifest = self._manifest.model_dump(mode="json") | {"study": self.raw_spec, "file_hashes": file_hashes}
        yield variant.manifest, orjson.dumps(manifest, option=orjson.OPT_INDENT_2)
        incidents = sorted(set(self._results.table["incident"]))
        yield variant.published_marker, orjson.dumps({"version": RESULTS_FORMAT_VERSION, "incidents": incidents})
        if variant.report_page.exists():
            yield variant.report_page, self.rewriter.replace_paths(variant.report_page.read_bytes())
            yield variant.report_notebook, self._clean_notebook(variant.report_notebook, keep_outputs=True)
        misses(self._results)
        paths = [
            variant.results,
            variant.retries,
            *sorted(variant.reviews.glob("*.json")),
            *sorted(variant.figures.glob("*")),
            *sorted(variant.tables.glob("*")),
            *(variant.replays / f"{name}.html" for name in sorted({"index", *self._results.failures()["run"]})),
        ]
        yield from ((path, path.read_bytes()) for path in paths if path.is_file())

    def _iter_registration_entries(self) -> Iterator[ArchiveEntry]:
        """Yield the split and, for a holdout, the freeze file and every study's logged uses of that holdout."""
        table = self._results.table
        incidents = set(zip(table["incident"], table["group"], strict=True))
        holdout_incidents: set[tuple[str, str]] = set()
        for path in list_split_paths():
            split = read_versioned_json(path, SPLIT_FORMAT_VERSION)
            if incidents & (split["dev"] | split["holdout"]).items():
                holdout_incidents |= split["holdout"].items()
                yield f"data/{path.name}", path.read_bytes()
        if self._results.split != "holdout":
            return
        freeze_path = get_freeze_path(self.study_name)
        freeze_id = read_freeze_file(freeze_path).id if freeze_path.exists() else None
        uses = [entry for entry in read_holdout_log() if holdout_incidents & entry.incidents.items()]
        if not any(entry.freeze == freeze_id and entry.model == self._manifest.study.model.label for entry in uses):
            raise InputError(
                f"{project_root()} lacks the split, freeze or holdout log that these results were made under. "
                "Export the study from its own project, and run it again if it was frozen again."
            )
        yield f"params/{freeze_path.name}", freeze_path.read_bytes()
        yield f"data/{get_holdout_log_path().name}", b"".join(map(encode_log_entry, uses))

    def _clean_notebook(self, path: Path, keep_outputs: bool) -> bytes:
        """Return the notebook at `path` without papermill's metadata, injected parameters and local paths."""
        notebook = orjson.loads(path.read_bytes())
        notebook["metadata"].pop("papermill", None)
        for cell in notebook["cells"]:
            if cell["cell_type"] != "code":
                continue
            if "injected-parameters" in cell["metadata"].get("tags", ()):
                cell["source"] = f'# Parameters\nstudy = "params/{self.study_name}.yaml"\n'
            if not keep_outputs:
                cell.update(outputs=[], execution_count=None)
        return self.rewriter.replace_paths(orjson.dumps(notebook, option=orjson.OPT_INDENT_2))
