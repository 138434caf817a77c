"""Which figure lands in which cell."""

import pytest

from routebench_dataset import evaluate_rules
from routebench_dataset.formats import Format
from routebench_dataset.interpret.criteria import Threshold, judge
from routebench_dataset.labels import model_name
from routebench_dataset.report.collect import read_results
from routebench_dataset.report.sections import build_sections
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.scoring.selectivity import score_selectivity
from routebench_dataset.sweeps.tables import cell_rows, legend, summarise_cells
from routebench_dataset.tables import Number
from tests.interpret.planted import planted_study
from tests.report.stored import (
    dense,
    evaluated,
    judged,
    lora,
    outcome,
    routing,
    selectivity,
    store,
    table_rows,
)


@pytest.fixture
def sections(report):
    return lambda *results: report(*results).sections


def find(section, label):
    (row,) = [row for row in table_rows(section) if next(iter(row.values())) == label]
    return row


def test_a_models_cells_are_its_own_figures(sections):
    scores = routing(0.05, suite=True)
    built, others = sections(evaluated("m", scores)), scores["others"]
    assert find(built["table-01"], "m")["Route F1"] == Number(
        scores["route_f1"], 1, scores["intervals"]["route_f1"]
    )
    expected = {
        ("table-01", "m", "OOD NRMSE"): scores["nrmse_ood"],
        ("table-01", "Oracle router", "NRMSE"): scores["oracle_nrmse"],
        ("table-01", f"Best fixed: {scores['best_fixed']}", "NRMSE"): scores["best_fixed_nrmse"],
        ("table-02", "m", "clean / heavy OOD"): others["pairwise_tiny/test_ood"]["per_contrast"][
            "clean_heavy"
        ]["nrmse"],
        ("table-03", "m", "Order shift ΔNRMSE"): scores["delta_nrmse"]["order"],
        ("table-12", "Oracle router", "local (knn)"): scores["per_regime"]["local"]["solver_nrmse"]["knn"],
        ("table-12", "huber", "sparse (lasso)"): scores["per_regime"]["sparse"]["solver_nrmse"]["huber"],
        ("table-14", "m", "32 shots Route F1"): others["shots_tiny/test"]["per_variant"]["shots=32"][
            "route_f1"
        ],
    }
    assert {at: find(built[at[0]], at[1])[at[2]].value for at in expected} == expected


def test_configs_and_samples_are_kept_apart(sections):
    results = [
        evaluated("m", own) for own in (routing(0.05), routing(0.05, count=60), routing(0.05, "four_way"))
    ]
    built = sections(*results)
    ((scope, table),) = built["table-01"].tables
    assert [row[0] for row in table.rows if row[0].startswith("m")] == [
        "m, rows 120 [sample 1]",
        "m, rows 60 [sample 2]",
    ]
    assert "within a sample" in scope
    assert "within a sample" in table.note
    assert find(built["table-05"], "m")["NRMSE"].value == results[2]["nrmse"]


def test_dense_runs_are_averaged_only_over_seeds(sections):
    first, second, longer = routing(0.05), routing(0.1), routing(0.2)
    built = sections(dense(second, 1, steps=5), dense(first, 0, steps=5), dense(longer, 2, steps=9))
    (row,) = table_rows(built["table-15"])
    assert (row["Model"], row["Seeds"].value) == ("tiny rows, steps 5", 2)
    assert row["NRMSE"].value == pytest.approx((first["nrmse"] + second["nrmse"]) / 2)
    assert row["NRMSE"].sd == pytest.approx(abs(first["nrmse"] - second["nrmse"]) / 2**0.5)
    models = [
        row["Predictor"] for row in table_rows(built["table-01"]) if row["Predictor"].startswith("tiny")
    ]
    assert models == ["tiny rows, steps 5, seed 0", "tiny rows, steps 9, seed 2"]


def test_sizes_are_listed_from_small_to_large_without_ablations_or_further_seeds(sections):
    small, large, other = routing(0.1), routing(0.05), routing(0.2)
    runs = dense(large, size="44m"), dense(small), dense(other, 1), dense(other, ablation="no_mixed_batches")
    built = sections(*runs)["scaling"]
    expected = [(330_000, small["nrmse"]), (44_000_000, large["nrmse"])]
    assert [(row["Parameters"].value, row["NRMSE"].value) for row in table_rows(built)] == expected
    assert [(x, y.value) for x, y in built.charts[0].series[0].points] == expected


def test_adapters_are_averaged_only_over_seeds(sections):
    seeds = [lora(4, 1, steps=8, checkpoints=2), lora(2, 2, steps=8), lora(4, 1, steps=8)]
    built = sections(*seeds, lora(1, 3, steps=9), lora(0, 4, steps=8, data_seed=1))
    cells = {
        (row["Seeds"].value, row["Selectivity"].value): row["Model"]
        for row in table_rows(built["selectivity"])
    }
    assert cells.keys() == {(2, 0.75), (1, 0.25), (1, 0)}
    assert "steps 9" in cells[1, 0.25]
    assert "rules " in cells[1, 0]
    assert len(set(cells.values())) == 3


def test_a_grid_is_one_line_even_when_its_steps_follow_from_epochs(sections):
    chart = sections(lora(1, 1, docs=1, epochs=2), lora(3, 1, docs=5, epochs=2))["selectivity"].charts[0]
    assert [[(x, y.value) for x, y in own.points] for own in chart.series] == [[(1, 0.25), (5, 0.75)]]


def test_the_verdict_tells_a_used_route_from_one_that_is_only_there(sections):
    used, unused = (planted_study(written=True, used=used) for used in (True, False))
    scored = evaluated("scored", judged(0.001), weights=used["model"]["weights"])
    verdicts = {}
    for row in table_rows(
        sections(used, unused, scored, evaluated("other", judged(0.5, suite=False)))["verdict"]
    ):
        verdicts.setdefault(row["Model"].split(",")[0], []).append(row["Verdict"])
    assert verdicts == {
        "scored": ["Met"] * 6,
        "planted": ["Not met"] * 2 + ["Met"] * 2 + ["Not met"] * 2,
        "other": ["Not met"] * 2 + ["Not measured"] * 4,
    }


@pytest.mark.parametrize(
    ("interval", "verdict"),
    [((11, 30), "Met"), ((10, 30), "Undecided"), (None, "Undecided"), ((0, 10), "Not met")],
)
def test_a_verdict_rests_on_the_interval(interval, verdict):
    assert judge([Threshold("figure", Number(20, 1, interval), 10)]) == verdict


@pytest.mark.parametrize("path", ["/home/me/m", "~/m", "../m", "C:\\me\\m", "C:/m", "runs/me/m/"])
def test_a_path_is_cut_to_its_end(path):
    assert (model_name(path), model_name("org/m")) == ("m", "org/m")


def test_one_seed_trained_under_two_group_names_counts_once(tmp_path):
    first = dense(routing(0.05))
    again = first | {"cell": first["cell"] | {"group": "main"}, "key": "another"}
    for name, run in {"a": first, "b": again, "c": dense(routing(0.1), 1)}.items():
        store(tmp_path, f"{name}.json", run)
    results = read_results(tmp_path)
    (row,) = table_rows(build_sections(results)["table-15"])
    assert row["Seeds"].value == 2
    assert row["NRMSE"].value == pytest.approx((routing(0.05)["nrmse"] + routing(0.1)["nrmse"]) / 2)
    assert results.left_out == ["b.json repeats seed 0 of tiny rows, and is left out."]


def test_a_model_that_was_asked_twice_is_charted_twice(sections):
    def asked(learned):
        header = Format.RULES.tag | {"model": {"name": "m"}}
        made = {"settings": {"categories": 4, "rules": "0" * 16}, "shortcuts": {"nearest_case": {}}}
        return header | made | selectivity(learned)

    built = sections(asked(1), asked(3))["conditions"]
    assert [own.points[0][1].value for own in built.charts[0].series] == [0.25, 0.75]
    assert len({row["Model"] for row in table_rows(built)}) == 2


def test_documents_in_context_show_in_the_label(sections):
    contexts = [{}, *({"context": "own", "context_docs": docs} for docs in (1, 2))]
    asked = [evaluate_rules(len, categories=1, conditions=["direct"], **own) for own in contexts]
    labels = [row["Model"] for row in table_rows(sections(*asked)["conditions"])]
    names = {label.removesuffix(" [written-replies]") for label in labels}
    assert names == {"len", "len + own documents, docs 1", "len + own documents, docs 2"}


def test_ignoring_a_reversed_rule_shows_in_the_report_and_in_a_sweeps_table(sections):
    asked = make_questions(default_rules().first(2), ["gold_reversed"])
    taught = [next(choice for choice in row["choices"] if choice != row["answer"]) for row in asked]
    run = lora(2, 1) | outcome(score_selectivity(taught, asked))
    (row,) = table_rows(sections(run)["conditions"])
    assert (row["gold reversed"].value, row["gold reversed directed"].value) == (1, -1)
    headings, (cells,) = cell_rows(summarise_cells([run], [run]))
    assert cells[headings.index("gold reversed directed")] == "-1.000"
    assert "gold reversed" not in headings
    assert "Gold reversed is directed" in legend(summarise_cells([run], [run]))


def test_a_sweeps_table_explains_only_the_figures_that_it_has():
    run = {"name": "a", "cell": {"size": "nano"}, "summary": {"nrmse": 0.2521, "gap_closed": -2.812}}
    cells = summarise_cells([run], [run])
    assert cell_rows(cells)[1] == [["nano", "1/1", "0.252", "-2.8"]]
    assert "Gap closed" in legend(cells)
    assert "adapters" not in legend(cells)
