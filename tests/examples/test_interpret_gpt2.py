"""examples/interpret_gpt2.py, at a small size."""

import runpy
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "interpret_gpt2.py"


def test_a_gpt2_regressor_is_trained_and_interpreted():
    main = runpy.run_path(str(EXAMPLE))["main"]
    result = main(layers=2, width=16, training_steps=3, limit=72, steps=5, fits=1)
    assert result["model"]["layers"] == ["backbone.h.0", "backbone.h.1"]
    assert list(result["probes"]["route"]["components"]) == ["attention", "mlp"]
    assert list(result["learned"]["map"]["clean_heavy"]) == ["query", "support", "all"]
