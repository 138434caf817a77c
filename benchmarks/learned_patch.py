"""`routebench interpret builtin:tiny --learned` on several seeds, against its targets.

python -m benchmarks.learned_patch [--seeds 0 1 2] [--out FOLDER] [--draw]

The results are kept in the folder, and one that is already there is read, and neither run nor timed again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pocket_results import DOCS
from benchmarks.solvers import report
from routebench_dataset.interpret.results import InterpretResult, study_estimates
from routebench_dataset.interpret.tables import maps, probe_charts

MODEL, LEAD, SECONDS = "builtin:tiny", 25, 300
FIGURES = {
    "contrasts": "probes.svg",
    "map-clean_heavy-multi": "learned-clean-heavy.svg",
    "map-global_local-multi": "learned-global-local.svg",
}


def run(seed: int, path: Path) -> bool:
    flags = "--learned", "--seed", str(seed), "--device", "cpu", "--json"
    start = time.perf_counter()
    command = [sys.executable, "-m", "routebench_dataset", "interpret", MODEL, *flags]
    path.write_bytes(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report(f"Seed {seed}: seconds", time.perf_counter() - start, most=SECONDS)


def leads_in_two_contrasts(result: InterpretResult, readout: str) -> bool:
    leads = {
        name: own[readout]["over_controls"] or 0 for name, own in result["learned"]["selectivity"].items()
    }
    label = f"Seed {result['seed']}, {readout}-query"
    for contrast, lead in leads.items():
        report(f"{label}: lead in {contrast}", lead)
    return report(f"{label}: second-best lead", sorted(leads.values())[-2], least=LEAD)


def draw(result: InterpretResult) -> None:
    study = study_estimates(result)
    charts = {chart.name: chart for chart in (*probe_charts(MODEL, study), *maps(MODEL, study))}
    for name, file in FIGURES.items():
        (DOCS / "figures" / file).write_text(charts[name].svg(), encoding="utf-8")


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="by default, a new temporary folder")
    parser.add_argument("--draw", action="store_true", help="renew docs/figures from the first seed")
    options = parser.parse_args()
    out = options.out or Path(tempfile.mkdtemp(prefix="learned-"))
    out.mkdir(parents=True, exist_ok=True)
    met = []
    for seed in options.seeds:
        if not (path := out / f"seed{seed}.json").exists():
            met.append(run(seed, path))
        result = json.loads(path.read_bytes())
        met += [leads_in_two_contrasts(result, readout) for readout in ("multi", "single")]
        if options.draw and seed == options.seeds[0]:
            draw(result)
    print(f"The results are in {out}.")
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
