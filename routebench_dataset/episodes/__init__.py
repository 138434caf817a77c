"""RouteBench data: regimes, the solver bank, prompts and the training stream. Needs no torch."""

from routebench_dataset.episodes.arrays import Episodes
from routebench_dataset.episodes.configs import CONFIGS
from routebench_dataset.episodes.draw import Stream
from routebench_dataset.episodes.prompts import TEMPLATES, parse_answer, parse_prompt, render
from routebench_dataset.episodes.regimes import Inputs, clustered, isotropic, subspace
from routebench_dataset.episodes.registry import register_contrast, register_regime, register_solver, solve
from routebench_dataset.episodes.settings import Settings, settings_for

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
