"""The race of `scoring.py`, with three documents before each question. lm-eval reads them anew every time.

python -m benchmarks.context [--model ID] [--categories N] [--cpu-time]
"""

from benchmarks.scoring import Race, run

RACE = Race(
    target=15,
    categories=1,
    conditions=["direct"],
    batch_sizes=(1, 2, 4),
    trial_questions=2,
    context={"context": "own", "context_docs": 3},
)

if __name__ == "__main__":
    run(RACE, __doc__)
