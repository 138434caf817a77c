"""RouteBench data: regimes, the solver bank, prompts and the training stream. Needs no torch."""

from routebench_dataset.episodes.answers import parse_answer
from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.bank import solve
from routebench_dataset.episodes.configs import CONFIGS
from routebench_dataset.episodes.inputs import Inputs, clustered, isotropic, subspace
from routebench_dataset.episodes.registry import register_contrast, register_regime, register_solver
from routebench_dataset.episodes.settings import Settings, settings_for
from routebench_dataset.episodes.stream import Stream
from routebench_dataset.episodes.templates import TEMPLATES
from routebench_dataset.episodes.text import parse_prompt, render

__all__ = [
    "CONFIGS",
    "TEMPLATES",
    "Episodes",
    "Inputs",
    "Settings",
    "Stream",
    "clustered",
    "isotropic",
    "parse_answer",
    "parse_prompt",
    "register_contrast",
    "register_regime",
    "register_solver",
    "render",
    "settings_for",
    "solve",
    "subspace",
]
