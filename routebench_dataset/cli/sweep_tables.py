"""How `sweep` prints a plan, a preflight, the scores so far and the state of the runs."""

from collections.abc import Iterator

from rich.console import RenderableType

from routebench_dataset.cli import output
from routebench_dataset.sweeps.results import (
    Place,
    StartedRun,
    SweepCheck,
    SweepEstimate,
    SweepStatus,
    TimeLeft,
)
from routebench_dataset.sweeps.tables import cell_rows, legend, time_text

FIGURES_A_TABLE = 4  # what a terminal has room for
MARKS = {"passed": "ok", "warning": "warning", "failed": "FAILED"}


def render_estimate(result: SweepEstimate) -> Iterator[RenderableType]:
    rows = [
        [run["name"], *(f"{count:,}" for count in (run["steps"], run["checkpoints"], run["tokens"]))]
        for run in result["runs"]
    ]
    yield output.table("Runs", ["Name", "Steps", "Checkpoints", "Tokens (about)"], rows)
    yield (
        f"{len(rows)} runs, {result['steps']:,} steps, {result['checkpoints']:,} checkpoints, "
        f"about {result['tokens']:,} tokens."
    )
    if result["bytes"] is None:
        yield "The archive's size is unknown until the model is on this machine."
    else:
        yield f"The archive's weights will take about {result['bytes'] / 1e9:,.2f} GB."


def render_check(result: SweepCheck) -> Iterator[RenderableType]:
    rows = [[MARKS[found["level"]], found["name"], found["detail"]] for found in result["findings"]]
    yield output.table(f"Preflight of {result['runs']} runs", ["", "Check", "Finding"], rows, 3)
    failed = ", ".join(found["name"] for found in result["findings"] if found["level"] == "failed")
    yield (
        f"This would stop the sweep: {failed}." if failed else "Nothing was found that would stop the sweep."
    )


def render_scores(result: SweepStatus) -> Iterator[RenderableType]:
    headings, rows = cell_rows(result["cells"])
    labels = headings.index("seeds") + 1
    for start in range(labels, max(len(headings), labels + 1), FIGURES_A_TABLE):
        heading, *cells = (
            [*row[:labels], *row[start : start + FIGURES_A_TABLE]] for row in (headings, *rows)
        )
        yield output.table("", heading, cells, labels - 1)
    yield legend(result["cells"])
    yield from render_status(result)


def render_status(result: SweepStatus) -> Iterator[RenderableType]:
    counts = {state: len(result[state]) for state in ("running", "stopped", "failed")}
    others = [
        f"{count} {state}" for state, count in (counts | {"waiting": result["waiting"]}).items() if count
    ]
    finished = f"{result['finished']} of {result['planned']} runs have finished in {result['folder']}"
    yield f"{finished}; {', '.join(others)}." if others else f"{finished}."
    if result["running"]:
        rows = [
            [run["name"], _where(run["place"]), _step(run), f"{time_text(run['silent_seconds'])} ago"]
            for run in result["running"]
        ]
        yield output.table("", ["Running", "Where", "Step", "Last heard"], rows, 2)
    for run in result["stopped"]:
        yield f"{run['name']} stopped at step {run['step']:,} on {_where(run['place'])}: {run['cause']}"
    for failure in result["failed"]:
        yield f"{failure['name']} failed: {failure['error']}"
    for worker in result["worker_errors"]:
        yield f"The worker on {_where(worker['place'])} gave up: {worker['error']}"
    if result["running"] or result["stopped"] or result["waiting"]:
        yield _time_left(result["time_left"])
    if result.get("submitted"):
        yield f"Submitted {', '.join(result['submitted'])}. Follow them with --status."
    if "archive" in result:
        yield f"{result['archive']['runs']} runs are in {result['archive']['repo']}, and their hashes match."


def _where(place: Place) -> str:
    worker = f"job {place['slurm_job']}" if place["slurm_job"] else f"process {place['process']}"
    return f"{place['host']}, {worker}" + (f", GPU {place['gpu']}" if place["gpu"] else "")


def _step(run: StartedRun) -> str:
    if run["step"] == run["steps"]:
        return "scoring"
    return f"{run['step']:,}" + (f" of {run['steps']:,}" if run["steps"] else "")


def _time_left(left: TimeLeft | None) -> str:
    if left is None:
        return "The time left is unknown until a run has taken some steps."
    scoring = "" if left["includes_scoring"] else ", not counting scoring"
    if left["seconds"] is None:
        alone = time_text(left["worker_seconds"])
        return f"Nothing is running. Time left for one worker: about {alone}{scoring}."
    return f"Time left with the workers now running: about {time_text(left['seconds'])}{scoring}."
