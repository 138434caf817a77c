"""A real llama.cpp, serving the pocket model on loopback."""

import shutil

import pytest

from routebench_dataset import evaluate_episodes
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.builtin import local_folder
from routebench_dataset.rules import default_rules, make_questions

if shutil.which("llama-server") is None:
    pytest.skip("llama-server is not on PATH. conda-forge has it, as llama.cpp.", allow_module_level=True)

from benchmarks.real_servers import agreements, llama_cpp, local_answers

POCKET = local_folder("builtin:pocket")


@pytest.fixture(scope="module")
def url():
    with llama_cpp(POCKET) as url:
        yield url


def test_every_way_of_asking_agrees_with_local_scoring(url):
    rows = make_questions(default_rules().first(1), ["gold", "retrieval_rule"])
    local = local_answers(POCKET, rows)
    assert {"Cedar", "Birch"} < {line["prediction"] for line in local.values()}
    found = agreements("pocket", url, rows, local)
    assert [(one.methods, one.same, one.holds) for one in found] == [
        ("first token", 34, True),
        ("top log-probabilities", 32, True),
        ("parsed reply", 32, True),
    ]


def test_a_prompt_that_does_not_fit_is_an_error(url):
    with pytest.raises(ContextError, match="pairwise_tiny"):
        evaluate_episodes("pocket", base_url=url, limit=12)
