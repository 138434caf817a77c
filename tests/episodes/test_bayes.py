from itertools import combinations, permutations

import numpy as np
import pytest
from scipy import stats
from scipy.special import logit, logsumexp

from routebench_dataset import InputError, baselines, build, verify
from routebench_dataset.episodes import Settings, Stream, settings_for
from routebench_dataset.episodes.bayes import candidates, posterior
from routebench_dataset.episodes.splits import load_table

NOISE = 0.3
FLAT = Settings(dimensions=2, shots=6, noise=NOISE, nonzeros=(1, 2), outliers=(1, 2), rank_fraction=1.0)
# Brute force is in the generator's terms: the angle of the unit weights, and the scale that y was divided by.
ANGLES = (np.arange(720) + 0.5) * np.pi / 360
SCALES = np.exp(np.linspace(-3, 3, 600))


def uniform(residuals):
    return (np.abs(residuals) < 3**0.5 * NOISE).all(axis=-1) / (2 * 3**0.5 * NOISE) ** residuals.shape[-1]


def heavy(residuals):
    t, grid = stats.t(3, scale=NOISE / 2), np.linspace(0, 80, 40_001)
    spikes = (t.cdf(grid - 1) - t.cdf(grid - 3) + t.cdf(grid + 3) - t.cdf(grid + 1)) / 4
    plain, spiked = (np.interp(np.abs(residuals), grid, density) for density in (t.pdf(grid), spikes))
    odds = spiked / plain
    sets = [[odds[..., list(rows)].prod(axis=-1) for rows in combinations(range(6), k)] for k in (1, 2)]
    return plain.prod(axis=-1) * np.mean([np.mean(each, axis=0) for each in sets], axis=0)


def directions(regime):
    """Unit weights, with the prior probability of each."""
    if regime != "sparse":
        return np.column_stack([np.cos(ANGLES), np.sin(ANGLES)]), np.full(720, 1 / 720)
    sizes = np.linspace(0.5, 1.5, 401)
    both = np.arctan2(*np.meshgrid(np.r_[sizes, -sizes], np.r_[sizes, -sizes])).ravel() % (2 * np.pi)
    shares = np.histogram(both, 720, (0, 2 * np.pi))[0] / len(both)
    weights = np.vstack([directions("dense")[0], np.eye(2), -np.eye(2)])
    return weights, np.r_[shares / 2, [1 / 8] * 4]


def brute_force(regime, x, y, query):
    weights, prior = directions(regime)
    residuals = SCALES[:, None, None] * y - weights @ x.T
    joint = (heavy if regime == "heavy_tail" else uniform)(residuals) * prior * SCALES[:, None] ** len(y)
    answers = weights @ query / SCALES[:, None]
    return np.log(joint.sum() * np.log(SCALES[1] / SCALES[0])), (joint * answers).sum() / joint.sum()


@pytest.mark.parametrize("regime", ["sparse", "dense", "heavy_tail"])
def test_a_linear_regimes_evidence_and_mean_are_those_of_brute_force_in_two_dimensions(regime):
    drawn = Stream("pairwise", 3, FLAT, regimes=[regime]).take(0, 3)
    numbers = drawn.support_x, drawn.support_y, drawn.query_x
    found = posterior(*numbers, "sparse_dense", [regime], settings_for("pairwise", FLAT), chains=3000)
    evidence, means = np.transpose(
        [brute_force(regime, x, y, query[0]) for x, y, query in zip(*numbers, strict=True)]
    )
    assert found.log_evidence[:, 0] == pytest.approx(evidence, abs=0.06)
    assert found.predictions[:, 0, 0] == pytest.approx(means, abs=0.02)


def test_the_local_regimes_evidence_and_mean_are_those_of_simulating_the_generator():
    settings = settings_for("pairwise", FLAT.model_copy(update={"shots": 4, "cluster_spread": 0.2}))
    drawn, rng, spread = (
        Stream("pairwise", 3, settings, regimes=["local"]).take(0, 3),
        np.random.default_rng(0),
        0.04,
    )
    found = posterior(drawn.support_x, drawn.support_y, drawn.query_x, "global_local", ["local"], settings)
    pairings = [order for order in permutations(range(4)) if order[0] == 0 and order[2] < order[3]]
    pair_law = stats.multivariate_normal(cov=[[1, 1 - spread], [1 - spread, 1]])
    scales = SCALES[::4]

    def cluster(x, y, query):
        """At each scale: the density of its two y, and that times the query's answer and closeness."""
        variance = 1 / (2 / spread + 1 / (1 - spread))
        centres = x.sum(axis=0) / spread * variance + variance**0.5 * rng.standard_normal((100_000, 2))
        angles, levels = rng.uniform(0, 2 * np.pi, 100_000), rng.normal(0, (1 - spread) ** 0.5, (100_000, 1))
        slopes = np.column_stack([np.cos(angles), np.sin(angles)])
        signal = levels + np.vecdot(slopes[:, None], np.vstack([x, query]) - centres[:, None])
        densities = np.array([uniform(scale * y - signal[:, :2]) * scale**2 for scale in scales])
        closeness = -np.sum((query - centres.mean(axis=0)) ** 2) / (2 * (spread + variance))
        return densities.mean(axis=1), densities @ signal[:, 2] / len(signal) / scales, closeness

    for k, (x, y, query) in enumerate(
        zip(drawn.support_x, drawn.support_y, drawn.query_x[:, 0], strict=True)
    ):
        chances = np.array([pair_law.logpdf(x[list(order)].reshape(2, 2, 2).mT).sum() for order in pairings])
        total = answer = 0
        for order, chance in zip(pairings, np.exp(chances - logsumexp(chances)), strict=True):
            if chance > 1e-4:
                one, other = (cluster(x[list(pair)], y[list(pair)], query) for pair in (order[:2], order[2:]))
                share = 1 / (1 + np.exp(other[2] - one[2]))
                total += chance * one[0] @ other[0]
                answer += chance * (share * one[1] @ other[0] + (1 - share) * one[0] @ other[1])
        assert found.log_evidence[k, 0] == pytest.approx(
            np.log(total * np.log(scales[1] / scales[0])), abs=0.08
        )
        assert found.predictions[k, 0, 0] == pytest.approx(answer / total, abs=0.04)


def test_contrasts_that_share_a_law_of_x_share_their_candidates():
    assert candidates("clean_heavy", settings_for("pairwise")) == ["clean", "heavy_tail"]
    assert candidates("clean_heavy", settings_for("pairwise_tiny")) == [
        "sparse",
        "dense",
        "clean",
        "heavy_tail",
    ]


def test_it_runs_only_when_asked_for_and_beats_the_oracle(cli):
    assert "bayes" not in baselines(only=["ridge"], limit=12, resamples=0)["baselines"]
    scores = baselines(only=["oracle_router"], bayes=True, limit=480, resamples=0)["baselines"]
    assert scores["bayes"]["nrmse"] < scores["oracle_router"]["nrmse"]
    assert scores["bayes"]["per_regime"]["sparse"]["nrmse"] < 0.04
    assert "Above Bayes" in cli("baselines", "--only", "ridge", "--bayes", "--limit", 12).out


@pytest.mark.parametrize(
    ("config", "settings", "cause"),
    [
        ("transitions", None, "between the regimes"),
        ("pairwise", Settings(normalise=False), "not normalised"),
        ("pairwise", Settings(shots=31), "odd"),
        ("pairwise", Settings(nonzeros=(2, 12)), "sets of non-zero weights"),
    ],
)
def test_it_says_when_it_does_not_apply(config, settings, cause):
    with pytest.raises(InputError, match=f"does not apply.*{cause}"):
        baselines(config, only=["bayes"], settings=settings)


def test_ambiguous_episodes_span_the_posterior_and_it_is_calibrated():
    rows = load_table("ambiguous", "test", limit=216, prompts=False).to_pylist()
    chance = np.array([row["posterior"][0] for row in rows])
    is_first = np.array([row["regime"] == row["candidates"][0] for row in rows])
    assert np.histogram(logit(chance), [-6, -4, -2, 0, 2, 4, 6])[0].min() >= 20
    for side in (chance < 0.5, chance >= 0.5):
        deviation = np.sum(chance[side] * (1 - chance[side])) ** 0.5
        assert abs(is_first[side].sum() - chance[side].sum()) < 3 * deviation


def test_a_whole_build_leaves_ambiguous_out_where_there_is_no_posterior_and_asking_for_it_is_refused(
    tmp_path,
):
    plain = Settings(normalise=False)
    built = build("episodes", tmp_path, rows=1, settings=plain)["datasets"]["routebench"]["configs"]
    assert "pairwise" in built
    assert "ambiguous" not in built
    with pytest.raises(InputError, match="does not apply"):
        build("episodes", tmp_path, configs=["ambiguous"], settings=plain)


def test_a_built_ambiguous_config_verifies(tmp_path):
    build("episodes", tmp_path, configs=["ambiguous_tiny"], rows=6)
    assert verify(tmp_path / "routebench")["passed"]
