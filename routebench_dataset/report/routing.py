"""RouteBench results as the rows of tables: one entry for each predictor and split."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import isclose
from typing import Any

from routebench_dataset.episodes.settings import at_scale_of
from routebench_dataset.files import json_sha256
from routebench_dataset.labels import described, flattened, same_model, told_apart
from routebench_dataset.marks import ModelDescription, marked, marks_of
from routebench_dataset.report.collect import Results
from routebench_dataset.results.routing import (
    BaselinesResult,
    EpisodesResult,
    RoutingScores,
    SplitMetrics,
    SuiteEstimates,
    Summary,
    routing_estimates,
)
from routebench_dataset.statistics import Estimate, estimate
from routebench_dataset.training.results import DenseResult, dense_name


def sample_of(scores: RoutingScores) -> str:
    """The solvers' errors are a fingerprint of the episodes, whatever the seed, limit and settings."""
    errors = {name: value and f"{value:.6g}" for name, value in scores["solver_nrmse"].items()}
    return f"{scores['scored_on']} {errors}"


def join_results(results: Results) -> tuple[list[DenseResult], list[EpisodesResult]]:
    """The runs and the results of `eval episodes`. A repeat fills the gaps of the first, and is dropped."""
    runs: list[DenseResult] = [{**run, "routing": dict(run["routing"])} for _, run in results.dense]
    evaluated: dict[int, EpisodesResult] = {}
    # Each is a model, and the mapping and the key under which its scores are kept.
    kept: list[tuple[ModelDescription, dict[Any, Any], str | int]] = [
        (run["model"], run["routing"], config) for run in runs for config in run["routing"]
    ]
    for place, (_, result) in enumerate(results.episodes):
        for model, holder, key in kept:
            alike = same_model(model, result["model"]) and marks_of({"model": model}) == marks_of(result)
            if alike and _same_answers(holder[key], result):
                holder[key] = _filled(holder[key], result)
                break
        else:
            evaluated[place] = result
            kept.append((result["model"], evaluated, place))
    return runs, list(evaluated.values())


def _same_answers(one: RoutingScores, other: RoutingScores) -> bool:
    """Another batch size changes the last digits."""
    return sample_of(one) == sample_of(other) and isclose(
        one["nrmse"] or 0, other["nrmse"] or 0, rel_tol=1e-5
    )


def _filled(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _filled(ours.get(key), theirs.get(key)) for key in ours | theirs}
    return theirs if ours is None else ours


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
    figures: SuiteEstimates
    sample: str
    """Equal for entries that were scored on the same episodes."""
    model: ModelDescription = field(default_factory=dict)
    """Empty for a baseline."""
    run: DenseResult | None = None
    """The run that trained it, if that is where the figures come from."""
    first_seed: bool = True
    setup: str = ""
    """A run's label without its seed."""

    @property
    def split(self) -> str:
        return self.figures["scored_on"]

    @property
    def config(self) -> str:
        return self.split.partition("/")[0]

    @property
    def is_main(self) -> bool:
        """As in the paper, the main tables show one run of each model, and no ablation."""
        return self.role == MODEL and self.first_seed and not (self.run and self.run["settings"]["ablation"])

    def on(self, config: str, split: str = "test") -> SplitMetrics[Estimate | None] | None:
        """Its figures on another config of the same scale, if it was scored there."""
        name = f"{at_scale_of(self.config, config)}/{split}"
        return self.figures if name == self.split else self.figures["others"].get(name)


def routing_entries(results: Results) -> list[ScoredPredictor]:
    """The models, then the baselines that were run, then those that only a model's own result holds."""
    runs, evaluated = join_results(results)
    models = [
        *_trained(runs),
        *_evaluated(evaluated),
        *(_entry(found.name, MODEL, found.result) for found in results.routing),
    ]
    baselines = list(_baselines(result for _, result in results.baselines))
    measured = {(entry.sample, entry.role) for entry in baselines}
    implied = {(entry.sample, entry.role): entry for model in models for entry in _implied(model)}
    return [*models, *baselines, *(entry for key, entry in implied.items() if key not in measured)]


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
                picked += [e for e in own if e.role in own[0].figures["solver_nrmse"]]
            elif role == "best_fixed":
                best = own[0].figures["best_fixed"]
                picked += [replace(e, label=f"Best fixed: {e.label}") for e in own if e.role == best]
            else:
                picked += [e for e in own if e.role == role and (role != MODEL or e.is_main)]
    return picked


def _entry(label: str, role: str, scores: RoutingScores) -> ScoredPredictor:
    return ScoredPredictor(label, role, routing_estimates(scores), sample_of(scores))


def _trained(runs: Sequence[DenseResult]) -> Iterator[ScoredPredictor]:
    runs = sorted(runs, key=lambda run: (run["model"]["parameters"], run["seed"]))
    setups = told_apart(
        [(dense_name(run), flattened(run["settings"])) for run in runs],
        [marked("", marks_of(r)) for r in runs],
    )
    for place, (run, setup) in enumerate(zip(runs, setups, strict=True)):
        for scores in run["routing"].values():
            entry = _entry(f"{setup}, seed {run['seed']}", MODEL, scores)
            yield replace(
                entry, model=run["model"], run=run, setup=setup, first_seed=setups.index(setup) == place
            )


def _evaluated(results: Sequence[EpisodesResult]) -> Iterator[ScoredPredictor]:
    for split in dict.fromkeys(result["scored_on"] for result in results):
        own = [result for result in results if result["scored_on"] == split]
        named = [described(r["model"] | {"rows": r["rows"], "result": json_sha256(r)}) for r in own]
        labels = told_apart(named, [marked("", marks_of(result)) for result in own])
        for result, label in zip(own, labels, strict=True):
            yield replace(_entry(label, MODEL, result), model=result["model"])


def _baselines(results: Iterable[BaselinesResult]) -> Iterator[ScoredPredictor]:
    """A baseline appears twice on one sample only if its figures differ, and then its label says why."""
    fits: dict[tuple[str, str], list[tuple[ScoredPredictor, BaselinesResult]]] = {}
    for result in results:
        for role, scores in result["baselines"].items():
            entry = _entry(BASELINES.get(role, role), role, scores)
            same = fits.setdefault((entry.sample, role), [])
            if all(other.figures != entry.figures for other, _ in same):
                same.append((entry, result))
    for same in fits.values():
        labels = told_apart([(e.label, {"seed": r["seed"], "train_rows": r["train_rows"]}) for e, r in same])
        yield from (replace(entry, label=label) for (entry, _), label in zip(same, labels, strict=True))


def _implied(model: ScoredPredictor) -> Iterator[ScoredPredictor]:
    """The reference rows that a model's own result holds, in case `baselines` did not see its episodes."""
    scored = model.figures
    for role in (*scored["solver_nrmse"], "oracle_router"):
        figures = _unmeasured(scored)
        figures["nrmse"] = _reference_nrmse(scored, role)
        for name, contrast in scored["per_contrast"].items():
            figures["per_contrast"][name]["nrmse"] = _reference_nrmse(contrast, role)
        for name, regime in scored["per_regime"].items():
            solver = regime["oracle_route"] if role == "oracle_router" else role
            figures["per_regime"][name]["nrmse"] = regime["solver_nrmse"][solver]
        yield ScoredPredictor(BASELINES.get(role, role), role, figures, model.sample)
    if model.run and (truth := model.run["true_target"].get(model.config)):
        figures = _unmeasured(scored)
        figures["route_f1"] = estimate(truth["route_f1"])
        figures["route_f1_multi"] = estimate(truth["route_f1_multi"])
        yield ScoredPredictor(BASELINES["true_target"], "true_target", figures, model.sample)


def _reference_nrmse(figures: Summary[Estimate | None], role: str) -> Estimate | None:
    return figures["oracle_nrmse"] if role == "oracle_router" else figures["solver_nrmse"][role]


def _unmeasured(figures: SuiteEstimates) -> SuiteEstimates:
    """The same contrasts, regimes and solvers, with None for every figure."""

    def emptied(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: emptied(inner) for name, inner in part.items()}
        return None if isinstance(part, Estimate) else part

    blank: SuiteEstimates = emptied({**figures, "per_variant": {}, "others": {}})
    return blank
