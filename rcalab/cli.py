"""The command line: argument parsing only. Each command imports what it needs, so that --help is fast."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from rcalab.errors import InputError, StudyStopped

if TYPE_CHECKING:
    from rcalab.study.resolution import Study

APP_OPTIONS: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None, "pretty_exceptions_enable": False}
app = typer.Typer(
    help="Compare LLM agent designs on microservice root-cause analysis.", add_completion=False, **APP_OPTIONS
)
data_app = typer.Typer(help="Download, inspect, split or generate a dataset.", **APP_OPTIONS)
export_app = typer.Typer(help="Export OpenTelemetry spans, an arm's predictions, or a whole study.", **APP_OPTIONS)
app.add_typer(data_app, name="data")
app.add_typer(export_app, name="export")


def _resolve_path(value: str | None) -> str | None:
    from rcalab.paths import resolve_command_line_path

    return value and resolve_command_line_path(value)


def _resolve_dataset(value: str | None) -> str | None:
    return value if value in ("simulated", "simulated-distinct", "scenarios", "none") else _resolve_path(value)


def _resolve_paths(values: list[str]) -> list[str | None]:
    return [_resolve_path(value) if Path(value).exists() else value for value in values]


OVERRIDE_NAMES = ("trust_code", "model", "dataset", "split", "incidents", "cap_usd", "outputs")
DEFAULT_DATASET = "data/rcaeval"
RUN_HELP = "A run's id, a prefix of one, or its journal's path."
StudiesArgument = Annotated[
    list[str],
    Argument(metavar="STUDY...", callback=_resolve_paths, help="Parameters files, such as params/quickstart.yaml."),
]
StoredStudyArgument = Annotated[
    str,
    Argument(
        metavar="STUDY",
        callback=_resolve_path,
        help="A study's directory under outputs/studies, or its parameters file.",
    ),
]
DirectoryArgument = Annotated[str, Argument(metavar="DIR", callback=_resolve_dataset)]
ModelOption = Annotated[str | None, Option(help="standin, gemini:NAME, openai:NAME, or a mapping in YAML.")]
DatasetOption = Annotated[str | None, Option(callback=_resolve_dataset, help="simulated, scenarios, or a directory.")]
SplitOption = Annotated[str | None, Option(help="dev or holdout.")]
IncidentsOption = Annotated[str | None, Option(metavar="N|NAMES", help="A count, or names separated by commas.")]
CapOption = Annotated[str | None, Option(metavar="USD", help="The maximum total spending, resumes included.")]
OutputsOption = Annotated[
    str | None,
    Option(
        metavar="DIR",
        callback=_resolve_path,
        help="The directory of journals, the ledger and reports.  [default: outputs]",
    ),
]
TrustOption = Annotated[bool, Option("--trust-code", help="Run the design files and notebook of an unpacked archive.")]
OutputFileOption = Annotated[Path | None, Option("--to", help="The file to write.")]


@app.command()
def run(
    context: typer.Context,
    studies: StudiesArgument,
    model: ModelOption = None,
    dataset: DatasetOption = None,
    split: SplitOption = None,
    incidents: IncidentsOption = None,
    cap_usd: CapOption = None,
    outputs: OutputsOption = None,
    trust_code: TrustOption = False,
    replay: Annotated[
        bool, Option("--replay", help="Check every run against its record, and call no provider.")
    ] = False,
    retry: Annotated[list[str] | None, Option(metavar="STATUS", help="Run again what ended with this status.")] = None,
    no_report: Annotated[bool, Option("--no-report", help="Store the results, and run no notebook.")] = False,
) -> None:
    """Run or resume studies, then their notebooks."""
    from rcalab.commands.run import run_studies

    resolved = _resolve_studies(context, replay=replay or None)
    run_studies(resolved, share_cap=cap_usd is not None, retry_statuses=retry or [], with_report=not no_report)


@app.command()
def diagnose(
    directory: DirectoryArgument,
    at: Annotated[
        str | None, Option(metavar="TIME", help="The alert's time, as an ISO time or an epoch number.")
    ] = None,
    design: Annotated[str | None, Option(metavar="NAME", help="[default: digest]")] = None,
    recommended: Annotated[
        bool, Option("--recommended", help="Vote on three wordings; escalate unless they agree.")
    ] = False,
    model: ModelOption = None,
    cap_usd: CapOption = None,
    outputs: OutputsOption = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object, which has `ranking`.")] = False,
) -> None:
    """Rank one incident's services."""
    from rcalab.commands.diagnose import print_diagnosis

    if recommended and design:
        raise InputError("--recommended chooses the design, so leave out --design.")
    design = "recommended" if recommended else design or "digest"
    print_diagnosis(
        directory, alert_time=at, design=design, as_json=as_json, model=model, cap_usd=cap_usd, outputs=outputs
    )


@app.command()
def plan(
    context: typer.Context,
    studies: StudiesArgument,
    model: ModelOption = None,
    dataset: DatasetOption = None,
    split: SplitOption = None,
    incidents: IncidentsOption = None,
    cap_usd: CapOption = None,
    outputs: OutputsOption = None,
    trust_code: TrustOption = False,
) -> None:
    """Show runs, reuse, cost and power before spending."""
    from rcalab.study.estimate import describe_plan

    resolved = _resolve_studies(context)
    print(describe_plan(resolved, resolved[0].spec.cap_usd if cap_usd else None))


@app.command()
def freeze(
    context: typer.Context,
    studies: StudiesArgument,
    model: ModelOption = None,
    dataset: DatasetOption = None,
    split: SplitOption = None,
    incidents: IncidentsOption = None,
    cap_usd: CapOption = None,
    outputs: OutputsOption = None,
    trust_code: TrustOption = False,
) -> None:
    """Pre-register studies for the holdout."""
    from rcalab.study.preregistration import freeze_study

    if split not in (None, "holdout"):
        raise InputError("A study is frozen for the holdout; dev needs no freeze. Leave out --split.")
    for study in _resolve_studies(context, split="holdout"):
        path, standing = freeze_study(study)
        print(f"Frozen in {path}; commit it. The study is {standing}.")


@app.command()
def verify(
    context: typer.Context,
    studies: StudiesArgument,
    model: ModelOption = None,
    dataset: DatasetOption = None,
    split: SplitOption = None,
    incidents: IncidentsOption = None,
    cap_usd: CapOption = None,
    outputs: OutputsOption = None,
    trust_code: TrustOption = False,
) -> None:
    """Check the validity gates, and print the report hash."""
    from rcalab.study.verification import verify_study

    reports = [verify_study(study) for study in _resolve_studies(context)]
    print(*reports, sep="\n\n")
    raise typer.Exit(0 if all(report.is_valid for report in reports) else 1)


@app.command()
def show(
    run: Annotated[str, Argument(help=RUN_HELP)], to: OutputFileOption = None, outputs: OutputsOption = None
) -> None:
    """Write one run's replay, as an HTML page."""
    from rcalab.export.runs import export_replay_page

    print(f"Replay: {export_replay_page(run, to, outputs)}")


@app.command()
def init(directory: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Copy the notebooks and parameter files into a directory."""
    from rcalab.export.notebooks import initialize_project

    print(f"Copied {initialize_project(directory)} files. Next, in {directory}: rcalab run params/quickstart.yaml")


@app.command("list")
def list_studies(
    as_json: Annotated[bool, Option("--json", help="Print a JSON array.")] = False, outputs: OutputsOption = None
) -> None:
    """List the stored studies, with their state, runs, disk use and spending."""
    from rcalab.commands.housekeeping import print_studies
    from rcalab.paths import OutputPaths

    print_studies(OutputPaths.from_setting(outputs), as_json)


@app.command()
def prune(
    paid: Annotated[bool, Option("--paid", help="Also remove runs that cost money.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only count them.")] = False,
    outputs: OutputsOption = None,
) -> None:
    """Remove the runs that no study uses."""
    from rcalab.commands.housekeeping import prune_and_report
    from rcalab.paths import OutputPaths

    prune_and_report(OutputPaths.from_setting(outputs), include_paid=paid, is_dry_run=dry_run)


@app.command()
def delete(
    study: Annotated[str | None, Argument(help="A study's name, directory or parameters file.")] = None,
    incident: Annotated[str | None, Option(metavar="NAME", help="An incident's name or directory.")] = None,
    force: Annotated[bool, Option("--force", help="Also delete the runs that other studies use.")] = False,
    outputs: OutputsOption = None,
) -> None:
    """Delete what is stored about a study or an incident, check that none is left, and print an audit hash."""
    from rcalab.commands.housekeeping import delete_and_report
    from rcalab.paths import OutputPaths

    delete_and_report(OutputPaths.from_setting(outputs), study=study, incident=incident, force=force)


@data_app.command("fetch")
def fetch_data(
    names: Annotated[list[str], Argument(help="nezha, cloud-opsbench, petshop, or RCAEval suites such as re2-ob.")],
    first: Annotated[int | None, Option(min=1, metavar="N", help="Only the first N cases of each suite.")] = None,
    to: Annotated[
        str | None, Option(metavar="DIR", callback=_resolve_path, help="[default: data/NAME, or data/rcaeval]")
    ] = None,
) -> None:
    """Download a pinned revision of a public dataset, or resume a download."""
    from rcalab.commands.fetch import fetch_datasets

    fetch_datasets(names, first, to)


@data_app.command("check")
def check_data(directory: DirectoryArgument) -> None:
    """List what a dataset holds, what it lacks and what was dropped."""
    from rcalab.datasets.check import check

    report = check(directory)
    print(report)
    raise typer.Exit(0 if report.ok else 2)


@data_app.command("split")
def split_data(
    holdout: Annotated[int, Option(min=1, metavar="N", help="The maximum number of incidents to hold out.")],
    source: Annotated[
        str | None, Argument(metavar="[DATASET]", callback=_resolve_dataset, help="[default: data/rcaeval]")
    ] = None,
    outputs: OutputsOption = None,
) -> None:
    """Split a dataset into dev and holdout, once."""
    from rcalab.datasets import load
    from rcalab.datasets.splits import write_split
    from rcalab.paths import OutputPaths, get_split_path
    from rcalab.study.preregistration import find_used_groups

    dataset = load(source or DEFAULT_DATASET)
    split = write_split(dataset, holdout, find_used_groups(dataset, OutputPaths.from_setting(outputs)))
    path = get_split_path(dataset.name)
    print(f"{len(split['dev'])} incidents are dev and {len(split['holdout'])} are held out, in {path}; commit it.")


@data_app.command("simulate")
def simulate_data(
    directory: DirectoryArgument,
    incidents: Annotated[int, Option(min=1)] = 45,
    seed: Annotated[int, Option(min=0)] = 0,
    system: Annotated[str | None, Option(help="shop or ticketing.  [default: both]")] = None,
    spans: Annotated[int | None, Option(min=0, help="The approximate number of spans per incident.")] = None,
    logs: Annotated[int | None, Option(min=0, help="The approximate number of log lines per incident.")] = None,
) -> None:
    """Write simulated incidents in RCAEval's layout."""
    from rcalab.datasets import resolve_dataset_path, simulator

    path = resolve_dataset_path(directory)
    simulator.write(path, incidents=incidents, seed=seed, system=system, spans=spans, logs=logs)
    print(f"Wrote {incidents} incidents to {path}. They are simulated, not real telemetry.")


@export_app.command("otel")
def export_otel(
    source: Annotated[
        str, Argument(metavar="RUN|STUDY", help=f"{RUN_HELP} Or a study's directory or parameters file.")
    ],
    endpoint: Annotated[str | None, Option(metavar="URL", help="An OTLP/HTTP receiver, such as Phoenix.")] = None,
    to: OutputFileOption = None,
    outputs: OutputsOption = None,
) -> None:
    """Send journals as OpenTelemetry spans, or write them to a file."""
    from rcalab.export.runs import export_spans

    if Path(source).exists():
        source = str(_resolve_path(source))
    print(f"Exported {export_spans(source, to, endpoint, outputs)} spans to {to or endpoint}.")


@export_app.command("study")
def export_study(
    study: StoredStudyArgument,
    to: OutputFileOption = None,
    keep_paths: Annotated[
        bool, Option("--keep-paths", help="Allow this machine's paths in files that cannot be edited.")
    ] = False,
    outputs: OutputsOption = None,
) -> None:
    """Write a study as one zip archive, which others can read and replay."""
    from rcalab.export.archive import export_archive
    from rcalab.study.lookup import validate_sources_are_current
    from rcalab.study.storage import find_variant, open_study

    variant = find_variant(study, outputs)
    validate_sources_are_current(open_study(variant.root))
    path = export_archive(variant, to, keep_paths)
    print(f"Wrote {path}. Its journals hold the telemetry text that models read.")


@export_app.command("predictions")
def export_arm_predictions(
    study: StoredStudyArgument,
    arm: Annotated[str, Option(help="The arm whose answers to write.")],
    to: OutputFileOption = None,
    outputs: OutputsOption = None,
) -> None:
    """Write an arm's answers in RCAEval's JSON Lines format."""
    from rcalab.export.predictions import export_predictions
    from rcalab.study.storage import find_variant, open_study

    path = to or Path("predictions.jsonl")
    count = export_predictions(open_study(find_variant(study, outputs).root), arm, path)
    print(f"Wrote {count} predictions to {path}.")


def _resolve_studies(context: typer.Context, **more_overrides: Any) -> list[Study]:
    """Resolve the current command's `studies` with its options in OVERRIDE_NAMES, and with `more_overrides`."""
    from rcalab.study.resolution import resolve_studies

    overrides = {name: context.params[name] for name in OVERRIDE_NAMES}
    return resolve_studies(context.params["studies"], **overrides | more_overrides)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # On Windows, a pipe does not default to UTF-8.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app()
    except (InputError, StudyStopped, OSError) as error:
        print(f"rcalab: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
