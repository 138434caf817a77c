from functools import partial

import numpy as np
import pytest
from torch import nn

from routebench_dataset.errors import InputError
from routebench_dataset.interpret.backends import HookedDense, HookedLanguageModel, hook_model
from routebench_dataset.interpret.hooks import Runner, Site
from routebench_dataset.models.callables import FunctionModel
from tests.interpret.models import dense, rows, stock
from tests.interpret.planted import Planted

HOOKED = {
    "rows": lambda: HookedDense(dense("rows")),
    "rows_moe": lambda: HookedDense(dense("rows", experts=3)),
    "tokens": lambda: HookedDense(dense("tokens")),
    "tokens_moe": lambda: HookedDense(dense("tokens", experts=3)),
    "llama": lambda: HookedLanguageModel(stock("llama"), answer_tokens=1),
    "gpt2": lambda: HookedLanguageModel(stock("gpt2"), answer_tokens=1),
}


def few_queries(count):
    """Rows in several templates, and so of several lengths."""
    return [row | {"extra_query_x": row["extra_query_x"][:2]} for row in rows("regime_swap_tiny", count)]


@pytest.fixture(scope="module", params=HOOKED)
def recorded(request):
    hooked = HOOKED[request.param]()
    runner = Runner(hooked, few_queries(14), extra_queries=True)
    return hooked, runner, *runner.record(hooked.modules)


def test_patching_a_state_onto_itself_changes_nothing(recorded):
    _, runner, answers, states = recorded
    assert np.isfinite(answers).all()
    for site, unchanged in states.items():
        np.testing.assert_array_equal(runner.patch(site, unchanged), answers)


def test_a_full_last_layer_patch_gives_the_sources_answer(recorded):
    hooked, runner, answers, states = recorded
    last, sources = Site("residual", hooked.layers), np.roll(np.arange(len(answers)), 3)
    assert np.mean(np.abs(answers[sources] - answers) > 1e-3) > 0.5
    np.testing.assert_allclose(runner.patch(last, states[last][sources]), answers[sources], atol=1e-5)


def test_a_patch_of_one_query_moves_no_other(recorded):
    _, runner, answers, states = recorded
    for component in ("attention", "mlp"):
        edited = states[Site(component, 1)].copy()
        edited[5, 1] -= 50 * np.arange(edited.shape[2])
        moved = np.abs(runner.patch(Site(component, 1), edited) - answers) > 1e-5
        assert np.argwhere(moved).tolist() == [[5, 1]]


def test_the_components_add_up_to_the_residual_stream(recorded):
    *_, states = recorded
    total = states[Site("residual", 1)] + states[Site("attention", 2)] + states[Site("mlp", 2)]
    np.testing.assert_allclose(total, states[Site("residual", 2)], atol=1e-4)


def test_the_untrained_twin_has_other_weights_and_no_hook_is_left(recorded):
    hooked, _, _, states = recorded
    _, fresh = Runner(hooked.untrained(7), few_queries(14)).record(hooked.modules)
    assert not np.allclose(fresh[Site("mlp", 1)], states[Site("mlp", 1)][:, :1], atol=1e-2)
    hooks = [hook for module in hooked.modules.values() for hook in module._forward_hooks.values()]
    assert not any(isinstance(hook, partial) for hook in hooks)  # transformers has hooks of its own


@pytest.mark.parametrize("encoding", ["rows", "tokens"])
def test_answers_are_those_that_evaluation_gets(encoding):
    model, episodes = dense(encoding), few_queries(40)
    answers, _ = Runner(HookedDense(model), episodes, extra_queries=True).record(())
    np.testing.assert_allclose(answers, model.predict(episodes), atol=1e-5)


def test_a_language_model_is_read_at_its_prompt_and_not_at_its_answer():
    model, site = stock("llama"), Site("residual", 1)
    short, long = (
        Runner(HookedLanguageModel(model, tokens), few_queries(4)).record([site])[1] for tokens in (1, 3)
    )
    np.testing.assert_array_equal(short[site], long[site])


def test_a_site_that_the_model_never_runs_is_an_error():
    hooked = Planted(written=True, used=True)
    hooked.modules[Site("mlp", 1)] = nn.Identity()
    with pytest.raises(InputError, match="skips the mlp of layer 1"):
        Runner(hooked, rows("regime_swap_tiny", 4)).record(hooked.modules)


def test_a_model_without_weights_is_refused():
    with pytest.raises(InputError, match="needs a decoder's weights"):
        hook_model(FunctionModel(str.upper), 1)


def test_two_prompts_with_the_same_tokens_are_patched_apart():
    first, _, other = few_queries(3)
    runner, last = Runner(HOOKED["llama"](), [first, first, other]), Site("residual", 2)
    answers, states = runner.record([last])
    assert answers[0] != answers[2]
    np.testing.assert_array_equal(runner.patch(last, states[last][[0, 2, 1]]), answers[[0, 2, 1]])
