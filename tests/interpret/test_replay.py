"""General edits, against whole forward passes."""

import numpy as np
import pytest
import torch

from routebench_dataset.interpret import hooks
from routebench_dataset.interpret.backends import HookedDense
from routebench_dataset.interpret.hooks import Edit, Replay, Runner, Site, Subspace
from routebench_dataset.interpret.pairs import Pairs, Quads
from tests.interpret.models import dense, rows

WHOLE = Subspace(torch.eye(16), torch.eye(16))
FIRST = Site("residual", 1)
SOURCES = np.arange(8) ^ Quads.SOURCES["unrelated"]


@pytest.fixture(scope="module")
def episodes():
    quads = Quads.of(Pairs(rows("regime_swap_tiny", 24), 0), "clean_heavy", 0)
    return [row | {"extra_query_x": row["extra_query_x"][:2]} for row in quads.rows]


@pytest.fixture(scope="module", params=[("rows", 0), ("tokens", 0), ("rows", 3)], ids=str)
def hooked(request):
    return HookedDense(dense(*request.param))


@pytest.mark.parametrize("kept_bytes", [0, hooks.MAX_CACHE_BYTES])
def test_an_edit_at_the_query_is_the_plain_patch(hooked, episodes, kept_bytes, monkeypatch):
    monkeypatch.setattr(hooks, "MAX_CACHE_BYTES", kept_bytes)
    runner, replay = Runner(hooked, episodes, True), Replay(hooked, episodes, True)
    read, write = torch.randn(2, 16, 3, generator=torch.Generator().manual_seed(0)) / 3
    for site, states in runner.record(hooked.modules)[1].items():
        patched = Subspace(read.numpy(), write.T.numpy()).patched(states, states[SOURCES])
        expected = runner.patch(site, patched)
        np.testing.assert_allclose(replay.patch(site, patched), expected, atol=1e-4)
        edited = replay.answers(Edit(site, "query", Subspace(read, write.T)), SOURCES)
        np.testing.assert_allclose(edited, expected, atol=1e-4)


def test_the_whole_state_everywhere_gives_the_sources_answers(hooked, episodes):
    replay = Replay(hooked, episodes, True)
    before = replay.record(())[0]
    np.testing.assert_allclose(replay.answers(Edit(FIRST, "all", WHOLE), SOURCES), before[SOURCES], atol=1e-4)
    early, late = (replay.answers(Edit(site, "support", WHOLE), SOURCES) for site in hooked.stream)
    assert not np.allclose(early, before, atol=1e-2)
    np.testing.assert_allclose(late, before, atol=1e-4)  # nothing reads the support after the last layer
    np.testing.assert_array_equal(replay.record(())[0], before)  # no layer is left skipped


def test_edits_that_share_a_pass_are_independent(hooked, episodes):
    replay, batch = Replay(hooked, episodes, True), torch.arange(8).expand(2, -1)
    edits = [Edit(FIRST, positions, WHOLE) for positions in ("query", "support")]
    with torch.no_grad():
        together = replay.edited(edits, batch, batch ^ 3)
    np.testing.assert_allclose(together, [replay.answers(edit, SOURCES) for edit in edits], atol=1e-4)


@pytest.mark.parametrize(("encoding", "window"), [("rows", False), ("tokens", False), ("tokens", True)])
def test_the_shortcut_gives_the_answers_and_gradients_of_a_whole_pass(encoding, window, episodes):
    hooked = HookedDense(dense(encoding, layers=3, row_window=window))
    replays, batch = [Replay(hooked, episodes, True, quick) for quick in (False, True)], torch.arange(8)[None]
    assert replays[1].encoded.shortcut
    basis = (torch.randn(16, 3, generator=torch.Generator().manual_seed(0)) / 3).requires_grad_()
    for site in hooked.stream:
        edit = Edit(site, "all", Subspace(basis, basis.T))
        whole, quick = (replay.edited([edit], batch, batch ^ 3) for replay in replays)
        torch.testing.assert_close(quick, whole, atol=1e-3, rtol=0)
        whole, quick = (torch.autograd.grad(answers.sum(), basis)[0] for answers in (whole, quick))
        assert (quick - whole).norm() < 1e-3 * whole.norm()


def test_a_source_in_another_template_is_refused(episodes):
    replay = Replay(HookedDense(dense("tokens")), episodes, True)
    with pytest.raises(ValueError, match="template"):
        replay.answers(Edit(FIRST, "all", WHOLE), np.arange(8) ^ 4)
