"""Two benchmarks that ask whether a model learned a rule or a look-up table.

Each command is a function here. They load on first use, so importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from routebench_dataset import machine

__version__ = "0.1.0"

machine.shorten_spinning()  # here, since it must come before torch is imported

if TYPE_CHECKING:
    from routebench_dataset.errors import InputError
    from routebench_dataset.harness import lm_eval_path
    from routebench_dataset.metrics import metric_path
    from routebench_dataset.models.builtin import model_path
    from routebench_dataset.workflows.attribute import attribute
    from routebench_dataset.workflows.baselines import baselines
    from routebench_dataset.workflows.build import build
    from routebench_dataset.workflows.compare import compare
    from routebench_dataset.workflows.demo import demo
    from routebench_dataset.workflows.evaluate_attribution import evaluate_attribution
    from routebench_dataset.workflows.evaluate_episodes import evaluate_episodes
    from routebench_dataset.workflows.evaluate_rules import evaluate_rules
    from routebench_dataset.workflows.export import export
    from routebench_dataset.workflows.interpret_model import interpret_model
    from routebench_dataset.workflows.load_run import load_run
    from routebench_dataset.workflows.push import push
    from routebench_dataset.workflows.retrain import retrain
    from routebench_dataset.workflows.sweep import sweep
    from routebench_dataset.workflows.train_dense import train_dense
    from routebench_dataset.workflows.train_lora import train_lora
    from routebench_dataset.workflows.train_pocket import train_pocket
    from routebench_dataset.workflows.verify import verify
    from routebench_dataset.workflows.write_browser import write_browser
    from routebench_dataset.workflows.write_report import write_report

__all__ = [
    "InputError",
    "attribute",
    "baselines",
    "build",
    "compare",
    "demo",
    "evaluate_attribution",
    "evaluate_episodes",
    "evaluate_rules",
    "export",
    "interpret_model",
    "lm_eval_path",
    "load_run",
    "metric_path",
    "model_path",
    "push",
    "retrain",
    "sweep",
    "train_dense",
    "train_lora",
    "train_pocket",
    "verify",
    "write_browser",
    "write_report",
]

# Every other name lives in the workflow of that name.
_MODULES = {
    "InputError": "errors",
    "lm_eval_path": "harness",
    "metric_path": "metrics",
    "model_path": "models.builtin",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, f'workflows.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
