"""Users' own networks, in the layouts that they come in."""

import numpy as np
import pytest
import torch
from torch import nn

from routebench_dataset.episodes.batch import EpisodeBatch
from routebench_dataset.errors import InputError
from routebench_dataset.interpret.backends import hook_model
from routebench_dataset.interpret.hooks import POSITIONS, Edit, Replay, Runner, Site, Subspace
from routebench_dataset.interpret.run import interpret_model
from routebench_dataset.models.dense.encoding import RowEncoder
from routebench_dataset.models.load import load_model
from tests.interpret.models import dense, rows

SHOTS = 16


class SideBySide(nn.Module):
    """The support, and then all the queries."""

    def __init__(self, batch_first=True, dimensions=4):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head, self.spare = nn.Linear(dimensions + 1, 8), nn.Linear(8, 1), nn.Linear(8, 8)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(8, 2, 8, batch_first=batch_first) for _ in "ab"
        )
        self.axis = 0 if batch_first else 1

    def run(self, x, y):
        hidden = self.embed(torch.cat([x, y[..., None]], dim=-1)).movedim(0, self.axis)
        for layer in self.layers:
            hidden = layer(hidden)
        return self.head(hidden).movedim(self.axis, 0)[..., 0]

    def forward(self, support_x, support_y, query_x):
        y = nn.functional.pad(support_y, (0, query_x.shape[1]))
        return self.run(torch.cat([support_x, query_x], dim=1), y)[:, SHOTS:]


class Interleaved(SideBySide):
    """A position for each x and for each y, with a blank y after each query, as Garg et al. have it."""

    def forward(self, support_x, support_y, query_x):
        x, y = torch.cat([support_x, query_x], dim=1), nn.functional.pad(support_y, (0, query_x.shape[1]))
        x, y = (torch.stack(part, dim=2).flatten(1, 2) for part in ((x, 0 * x), (0 * y, y)))
        return self.run(x, y)[:, 2 * SHOTS :: 2]


class Looped(SideBySide):
    def forward(self, support_x, support_y, query_x):
        return torch.cat(
            [SideBySide.forward(self, support_x, support_y, part) for part in query_x.split(1, 1)], 1
        )


class Folded(SideBySide):
    def forward(self, support_x, support_y, query_x):
        x, y = (part.repeat(query_x.shape[1], *[1] * (part.ndim - 1)) for part in (support_x, support_y))
        queries = query_x.transpose(0, 1).flatten(0, 1)[:, None]
        return super().forward(x, y, queries).view(-1, len(query_x)).T


class Detached(SideBySide):
    @torch.no_grad()
    def forward(self, support_x, support_y, query_x):
        return super().forward(support_x, support_y, query_x)


class Ours(nn.Module):
    """One of our own models, handed over as a user would hand over theirs."""

    def __init__(self, model):
        super().__init__()
        self.network, self.encoder = model.network, RowEncoder(model.architecture)

    def forward(self, support_x, support_y, query_x):
        batch = self.encoder.read(EpisodeBatch(support_x.numpy(), support_y.numpy(), query_x.numpy(), None))
        return self.network.decode(batch.at_queries(self.network(batch).last_hidden_state))


def hook(module, layers=("layers",)):
    return hook_model(load_model(module), 1, layers)


@pytest.mark.parametrize(
    ("module", "places"),
    [
        (SideBySide(), [16, 17, 18]),
        (SideBySide(batch_first=False), [16, 17, 18]),
        (Interleaved(), [32, 34, 36]),
        (Looped(), [16, 33, 50]),
        (Folded(), [16, 33, 50]),
    ],
    ids=["side by side", "positions first", "interleaved", "looped", "folded"],
)
def test_each_query_is_read_and_patched_where_it_is(module, places):
    episodes = [row | {"extra_query_x": row["extra_query_x"][:2]} for row in rows("regime_swap_tiny", 24)]
    hooked = hook(module)
    assert hooked.prepare(episodes, True).queries[0].tolist() == places
    runner, last = Runner(hooked, episodes, True), hooked.stream[-1]
    answers, states = runner.record([last])
    np.testing.assert_allclose(answers, load_model(module).predict(episodes), atol=1e-5)
    np.testing.assert_allclose(
        runner.patch(last, states[last][::-1, ::-1].copy()), answers[::-1, ::-1], atol=1e-5
    )
    assert not np.allclose(Runner(hooked.untrained(0), episodes, True).record(())[0], answers, atol=1e-2)


@pytest.mark.parametrize("positions", POSITIONS)
def test_an_edit_does_to_a_users_module_what_it_does_to_our_model(positions):
    model, episodes = dense("rows"), rows("regime_swap_tiny", 24)
    basis = torch.eye(16)[:, :4]
    edit, sources = Edit(Site("residual", 1), positions, Subspace(basis, basis.T)), np.arange(24) ^ 1
    ours, theirs = (
        Replay(hooked, episodes, True) for hooked in (hook_model(model, 1), hook(Ours(model), None))
    )
    edited = theirs.answers(edit, sources)
    np.testing.assert_allclose(edited, ours.answers(edit, sources), atol=1e-4)
    assert not np.allclose(edited, theirs.record(())[0], atol=1e-2)


def test_a_study_leaves_the_users_module_as_it_was():
    module = SideBySide()
    weights = [weight.clone() for weight in module.parameters()]
    with torch.no_grad():
        result = interpret_model(
            module, layers=["layers.0", "layers.1"], limit=72, learned=True, steps=5, fits=1
        )
    assert (result["layers"], result["probes"]["route"]["components"]) == (2, {})
    assert list(result["patching"]["components"]) == ["chosen", "probe_peak", "last"]
    assert all(part.training and not part._forward_hooks for part in module.modules())
    for weight, before in zip(module.parameters(), weights, strict=True):
        assert weight.equal(before)
        assert (weight.requires_grad, weight.grad) == (True, None)


@pytest.mark.parametrize(
    ("module", "layers", "message"),
    [
        (SideBySide(), None, "Name the layers of this SideBySide. It has: embed, head"),
        (SideBySide(), ["layer.0"], "Did you mean 'layers.0'"),
        (SideBySide(), ["layers.1", "layers.0"], "in which they run: layers.0, layers.1"),
        (SideBySide(), ["layers", "layers.0"], "none twice"),
        (SideBySide(), ["layers", "spare"], "spare runs 0 times"),
        (SideBySide(dimensions=24), ["layers"], "16 points in 4 dimensions"),
        (Detached(), ["layers"], "no gradient at layers.1"),
    ],
)
def test_layers_that_cannot_be_read_are_refused(module, layers, message):
    with pytest.raises(InputError, match=message):
        hook(module, layers).prepare(rows("regime_swap_tiny", 24), True)
