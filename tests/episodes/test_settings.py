import pytest

from routebench_dataset.episodes import Settings, settings_for
from routebench_dataset.errors import InputError


def test_given_fields_replace_the_defaults_of_either_scale(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes("\ufeffshots = 32\r\nnoise = 1\r\n".encode())
    assert settings_for("pairwise_tiny", path) == settings_for("pairwise_tiny", Settings(shots=32, noise=1.0))
    tiny = settings_for("pairwise_tiny", path)
    assert (tiny.shots, tiny.noise, tiny.dimensions) == (32, 1, 4)
    assert settings_for("pairwise", path).dimensions == 24


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dimensions = 3", "nonzeros reaches 4, but dimensions is 3"),
        ("nonzeros = [30, 30]", "nonzeros reaches 30"),
        ("nonzeros = [3, 2]", "swap"),
        ("shots = 0", "shots"),
        ("shots = true", "shots"),
        ("shots = 257", "256"),
        ("dimensions = 65", "64"),
        ("shots = 4\nneighbours = 5", "neighbours"),
        ("noise = nan", "noise"),
        ("noise = -0.1", "noise"),
        ("ridge_penalty = 0", "ridge_penalty"),
        ("solvers = ['ridge', 'ridge']", "twice"),
        ("shot = 8", "shot: no such setting"),
        ("shots = ", "not valid TOML"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, text, message):
    path = tmp_path / "settings.toml"
    path.write_text(text)
    with pytest.raises(InputError, match=message):
        settings_for("pairwise", path)
