"""From a study's results back to its incidents and runs."""

from rcalab.analysis.results import Results
from rcalab.datasets import Case
from rcalab.datasets.splits import order_stratified
from rcalab.errors import InputError, format_suggestion
from rcalab.journal.store import RunStore
from rcalab.paths import VariantPaths
from rcalab.study.diagnosis import Run, RunOrigin
from rcalab.study.selection import load_datasets, pool_datasets
from rcalab.study.spec import Overrides, StudySpec
from rcalab.study.storage import read_manifest, require_manifest


def cases_of(results: Results) -> list[Case]:
    """Return the labelled incidents of `results` in stratified order. Each has `name`, `truth` and `load()`."""
    _, spec = _read_stored_study(results)
    names = set(results.table["incident"])
    return order_stratified([case for case in pool_datasets(load_datasets(spec)).cases if case.name in names])


def run_of(results: Results, arm: str, incident: str, sample: int = 0) -> Run:
    """Return the run of `arm` on `incident`. Opening it needs no telemetry, but forking it does."""
    rows = results.runs(arm)
    if sample and sample not in rows["sample"].to_numpy():
        raise InputError(f"{arm} has no sample {sample!r}. Samples are numbered from 0.")
    run_ids = rows[rows["sample"] == sample].set_index("incident")["run"]
    if not run_ids.get(incident):
        raise InputError(f"{arm} has no journal for {incident!r}.{format_suggestion(incident, run_ids.index)}")
    variant, spec = _read_stored_study(results)
    record = RunStore(variant.outputs).open_run(run_ids[incident])
    spec = spec.replace_grids()
    if sample and "sample" in record.start["settings"]:
        spec.arms[arm]["sample"] = record.start["settings"]["sample"]
    origin = RunOrigin(
        load_incident=lambda: pool_datasets(load_datasets(spec))[incident],
        spec=spec,
        arm_name=arm,
        is_from_archive=variant.published_marker.exists(),
        overrides=Overrides(outputs=str(variant.outputs.root)),
    )
    return Run(record.events, record.path, origin)


def validate_sources_are_current(results: Results) -> None:
    """Raise InputError if a file that the study uses, or a label in its dataset, has changed since `results`."""
    variant, spec = _read_stored_study(results)
    stored_hashes = require_manifest(variant).file_hashes
    for setting, file_hash in spec.hash_referenced_files().items():
        if stored_hashes.get(setting, file_hash) != file_hash:
            raise InputError(f"{setting} was edited after {spec.name} ran. Run the study again before exporting it.")
    try:
        cases = pool_datasets(load_datasets(spec)).cases
    except InputError:
        return  # Stored results can be exported without their dataset.
    stored_labels = dict(zip(results.table["incident"], results.table["truth"], strict=True))
    for case in cases:
        if stored_labels.get(case.name, case.truth) != case.truth:
            raise InputError(
                f"{spec.name}: {case.name} was scored against {stored_labels[case.name]!r}, and is now labelled "
                f"{case.truth!r}. Run the study again, which reuses its runs, before exporting it."
            )


def _read_stored_study(results: Results) -> tuple[VariantPaths, StudySpec]:
    if results.folder and (manifest := read_manifest(VariantPaths(results.folder))):
        return VariantPaths(results.folder), manifest.study
    raise InputError("These results were not stored by a study, so they have no incidents or journals.")
