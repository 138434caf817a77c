"""The lean pass against the stock backbone."""

import numpy as np
import pytest
import torch

from routebench_dataset.episodes import Stream
from routebench_dataset.models.dense.architecture import VALUES
from routebench_dataset.models.dense.encoding import NO_LABEL, PADDING
from routebench_dataset.models.dense.lean import final_states, is_exact, query_states
from routebench_dataset.models.dense.network import FULL, WINDOWED
from routebench_dataset.training.dense.settings import dense_settings
from routebench_dataset.training.dense.trainer import new_model, thin

WINDOW = {"encoding": "tokens", "look_back": False, "row_window": True}
KINDS = [
    {},
    {"attention": "causal", "layers": 1},
    {"encoding": "tokens"},
    {"encoding": "tokens", "loss": "all", "queries": 1},
    WINDOW,
    WINDOW | {"layers": 1},
]


def network_and_batch(changes):
    shape = {"layers": 3, "width": 16, "heads": 2, "feed_forward": 24, "init_std": 0.3, "queries": 3}
    settings = dense_settings("tiny", **shape | changes)
    model = new_model(settings, seed=0)
    with torch.no_grad():  # the norms' gains start at 1, where leaving one out would not show
        for gain in (parameter for parameter in model.network.parameters() if parameter.ndim == 1):
            gain.uniform_(0.5, 1.5, generator=torch.Generator().manual_seed(len(gain)))
    episodes = Stream("pairwise_tiny", queries=settings.queries).take(0, 4)
    batch, labels = model.encoder.labelled(episodes, settings.loss == "all")
    return model.network, batch, labels != NO_LABEL


def with_gradients(network, states):
    weights = torch.randn(states.shape, generator=torch.Generator().manual_seed(0))
    inputs = [*network.backbone.parameters(), *network.embed.parameters()]
    return states, torch.autograd.grad((states * weights).mean(), inputs)


@pytest.mark.parametrize("changes", KINDS)
def test_the_states_and_gradients_are_the_stock_ones(changes):
    network, batch, wanted = network_and_batch(changes)
    assert is_exact(network, batch)
    lean = with_gradients(network, final_states(network, batch, wanted))
    stock = with_gradients(network, network(batch).last_hidden_state[wanted])
    torch.testing.assert_close(lean, stock, atol=5e-5, rtol=1e-3)


@pytest.mark.parametrize("changes", KINDS)
def test_the_query_states_from_the_first_layers_output_are_the_stock_ones(changes):
    network, batch, _ = network_and_batch(changes)
    outputs = []
    network.backbone.layers[0].register_forward_hook(lambda *call: outputs.append(call[-1]))
    stock = batch.at_queries(network(batch).last_hidden_state)
    torch.testing.assert_close(query_states(network, batch, outputs[0], 1), stock, atol=5e-5, rtol=1e-3)


def test_a_backbone_with_other_arithmetic_gets_the_stock_pass():
    network, batch, wanted = network_and_batch({})
    for layer in network.backbone.layers:
        layer.mlp.act_fn = torch.nn.ReLU()
    assert torch.equal(final_states(network, batch, wanted), network(batch).last_hidden_state[wanted])


def test_a_thinned_pass_is_the_stock_one_with_the_kept_tokens_weighed_and_the_rest_hidden():
    network, batch, labelled = network_and_batch(WINDOW)
    kept = thin(batch, 0.2, np.random.default_rng(0))
    weights = torch.full(labelled.shape, -1e9).scatter(1, kept.places, kept.log_weights)
    masks = {WINDOWED: network.mask(batch, window=6), FULL: network.mask(batch) + weights[:, None, None]}
    stock = network.backbone(
        inputs_embeds=network.embedded(batch.inputs), attention_mask=masks
    ).last_hidden_state
    wanted = labelled & (weights >= 0)
    torch.testing.assert_close(
        final_states(network, batch, wanted, kept), stock[wanted], atol=5e-5, rtol=1e-3
    )


@pytest.mark.parametrize("share", [1e-6, 0.1, 0.99])
def test_thinning_keeps_every_y_and_query_and_weighs_the_rest_up_to_the_whole_prompt(share):
    _, batch, _ = network_and_batch(WINDOW)
    kept = thin(batch, share, np.random.default_rng(0))
    part = batch.at(kept.places)
    assert (part.inputs < len(VALUES)).sum(1).tolist() == [16] * 4
    assert torch.equal(kept.places.gather(1, part.queries), batch.queries)
    assert (part.segments != PADDING).all()
    torch.testing.assert_close(kept.log_weights.exp().sum(1), (batch.segments != PADDING).sum(1).float())
