"""RouteBench results as the rows of tables: one entry for each predictor and split, never an average."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from routebench_dataset.episodes.scale import at_scale_of
from routebench_dataset.files import json_sha256
from routebench_dataset.report.results import Result, Results, flattened, model_name, told_apart
from routebench_dataset.report.table import Figures

BASELINES = {
    "global_mixture": "Global mixture",
    "conditioned_mixture": "Input-conditioned mixture",
    "gumbel_router": "Gumbel router",
    "solver_output_gate": "Solver-output gate",
    "episode_stat_gate": "Episode-stat gate",
    "solver_stat_gate": "Solver + stat gate",
    "privileged_stat_router": "Privileged-stat router",
    "x_only_router": "Router that never reads y",
    "oracle_router": "Oracle router",
    "noisy_oracle_0.01": "Oracle + noise of 0.01 sd",
    "noisy_oracle_0.05": "Oracle + noise of 0.05 sd",
    "true_target": "True target",
}
MODEL = "model"


@dataclass(frozen=True)
class ScoredPredictor:
    """A model or a baseline, with its figures on one split."""

    label: str
    role: str
    """`MODEL`, or the name of a baseline."""
    figures: Figures
    sample: str
    """Equal for entries that were scored on the same episodes."""
    source: Result = field(default_factory=dict)
    first_seed: bool = True
    setup: str = ""
    """A run's label without its seed."""

    @property
    def split(self) -> str:
        return str(self.figures["scored_on"].values)

    @property
    def config(self) -> str:
        return self.split.partition("/")[0]

    @property
    def settings(self) -> Result:
        """Those of a training run; empty for any other entry."""
        return dict(self.source["settings"]) if self.source.get("kind") == "dense" else {}

    @property
    def is_main(self) -> bool:
        """As in the paper, the main tables show one run of each model, and no ablation."""
        return self.role == MODEL and self.first_seed and not self.settings.get("ablation")

    def on(self, config: str, split: str = "test") -> Figures:
        """Its figures on another config of the same scale."""
        name = f"{at_scale_of(self.config, config)}/{split}"
        return self.figures if name == self.split else self.figures["others"][name]


def routing_entries(results: Results) -> list[ScoredPredictor]:
    """Adds to the notes of `results` if a run is left out."""
    models = [*_trained(results), *_evaluated(results.of("episodes"))]
    baselines: dict[tuple[str, str], list[ScoredPredictor]] = {}
    for result in results.of("baselines"):
        for role, scores in result["baselines"].items():
            entry = _entry(BASELINES.get(role, role), role, scores, result)
            same = baselines.setdefault((entry.sample, role), [])
            if all(other.figures != entry.figures for other in same):
                same.append(entry)
    references = []
    for same in baselines.values():
        made = [(e.label, {key: e.source.get(key) for key in ("seed", "train_rows")}) for e in same]
        references += [replace(e, label=label) for e, label in zip(same, told_apart(made), strict=True)]
    implied = {(e.sample, e.role): e for model in models for e in _implied(model)}
    return [*models, *references, *(entry for key, entry in implied.items() if key not in baselines)]


def by_split(entries: Iterable[ScoredPredictor]) -> dict[str, list[ScoredPredictor]]:
    """Where a split's entries were not all scored on the same episodes, their labels say so."""
    groups: dict[str, list[ScoredPredictor]] = {}
    for entry in entries:
        groups.setdefault(entry.split, []).append(entry)
    for split, own in groups.items():
        if len(samples := list(dict.fromkeys(entry.sample for entry in own))) > 1:
            marks = {sample: f" [sample {k}]" for k, sample in enumerate(samples, 1)}
            groups[split] = [
                replace(e, label=e.label + marks[e.sample], setup=e.setup + marks[e.sample]) for e in own
            ]
    return dict(sorted(groups.items(), key=lambda item: (not item[0].startswith("pairwise"), item[0])))


def pick(entries: Sequence[ScoredPredictor], *roles: str) -> list[ScoredPredictor]:
    """In the order of `roles`, a sample at a time. Two more roles are `solvers` and `best_fixed`."""
    picked = []
    for sample in dict.fromkeys(entry.sample for entry in entries):
        own = [entry for entry in entries if entry.sample == sample]
        for role in roles:
            if role == "solvers":
                picked += [e for e in own if e.role in own[0].figures["solver_nrmse"].values]
            elif role == "best_fixed":
                best = own[0].figures["best_fixed"].values
                picked += [replace(e, label=f"Best fixed: {e.label}") for e in own if e.role == best]
            else:
                picked += [e for e in own if e.role == role and (role != MODEL or e.is_main)]
    return picked


def _entry(label: str, role: str, scores: Result, source: Result) -> ScoredPredictor:
    # The solvers' errors are a fingerprint of the episodes, whatever the seed, limit and generator settings.
    errors = {name: value and f"{value:.6g}" for name, value in scores["solver_nrmse"].items()}
    return ScoredPredictor(label, role, Figures.of(scores), f"{scores['scored_on']} {errors}", source)


def _trained(results: Results) -> Iterator[ScoredPredictor]:
    # `train dense` and a recipe's main group give one run two keys, and it must not pass for two seeds.
    distinct: dict[str, Result] = {}
    for path, run in results.read:
        if run["kind"] == "dense":
            name, seed = _run_name(run), run["seed"]
            if distinct.setdefault(json_sha256([name, flattened(run["settings"]), seed]), run) is not run:
                results.notes.append(f"{path} repeats seed {seed} of {name}, and is left out.")
    runs = sorted(distinct.values(), key=lambda run: (run["model"]["parameters"], run["seed"]))
    setups = told_apart([(_run_name(run), flattened(run["settings"])) for run in runs])
    for place, (run, setup) in enumerate(zip(runs, setups, strict=True)):
        for scores in run["routing"].values():
            entry = _entry(f"{setup}, seed {run['seed']}", MODEL, scores, run)
            yield replace(entry, setup=setup, first_seed=setups.index(setup) == place)


def _run_name(run: Result) -> str:
    settings, group = run["settings"], run["cell"]["group"]
    parts = [f"{run['cell']['size']} {settings['encoding']}"]
    if settings["experts"]:
        parts.append(f"top-{settings['top_k']} of {settings['experts']} experts")
    if settings["ablation"]:
        parts.append(settings["ablation"].replace("_", " "))
    return ", ".join(parts) + (f" ({group})" if group not in ("dense", "main", settings["ablation"]) else "")


def _evaluated(results: Sequence[Result]) -> Iterator[ScoredPredictor]:
    for split in dict.fromkeys(result["scored_on"] for result in results):
        own = [result for result in results if result["scored_on"] == split]
        named = [
            (model_name(r["model"]["name"]), r["model"] | {"name": None, "rows": r["rows"]}) for r in own
        ]
        for result, label in zip(own, told_apart(named), strict=True):
            yield _entry(label, MODEL, result, result)


def _implied(model: ScoredPredictor) -> Iterator[ScoredPredictor]:
    """The reference rows that a model's own result holds, in case `baselines` did not see its episodes."""

    def part(figures: Figures, role: str) -> Figures:
        if role != "oracle_router":
            return figures["solver_nrmse"][role]
        return figures["oracle_nrmse"] or figures["solver_nrmse"][figures["oracle_route"].values]

    def gather(role: str, side: str) -> dict[str, Any]:
        def nrmse(figures: Figures) -> dict[str, Any]:
            return {"nrmse": getattr(part(figures, role), side)}

        nested = {
            key: {n: nrmse(own) for n, own in model.figures[key].items()}
            for key in ("per_regime", "per_contrast")
        }
        return nrmse(model.figures) | nested

    shared = {key: model.figures[key].values for key in ("scored_on", "solver_nrmse", "best_fixed")}
    for role in (*shared["solver_nrmse"], "oracle_router"):
        figures = Figures(shared | gather(role, "values"), gather(role, "intervals"))
        yield ScoredPredictor(BASELINES.get(role, role), role, figures, model.sample)
    if truth := model.source.get("true_target", {}).get(model.config):
        yield ScoredPredictor(BASELINES["true_target"], "true_target", Figures(shared | truth), model.sample)
