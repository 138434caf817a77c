"""Rendering the cards and pages, and the citation that ends every card."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined, select_autoescape

PROJECT = """@software{routebench_dataset,
  title = {routebench-dataset: the {RouteBench} and {Cedar/Birch} benchmarks},
  author = {{The routebench-dataset contributors}}
}"""
ROUTEBENCH = """@misc{zhang_ma_routing,
  title = {Grounding latent algorithm routing in transformer reasoning},
  author = {Zhang, Xiangbo and Ma, Xiaoxu},
  url = {https://github.com/xiangbo05/RouteBench}
}"""
CATT = """@misc{yu2026elucidating,
  title = {Elucidating the Design Space of {LM} Data Attribution},
  author = {Yu, Steven and Wang, Sheng-Yu and Hamidieh, Kimia and Torralba, Antonio and Bau, David},
  year = {2026},
  url = {https://github.com/Lamsheeper/catt}
}"""


def bibtex(*sources: str) -> str:
    """The project's entry, and then those of the sources."""
    return "\n\n".join([PROJECT, *sources])


def with_citation(card: str, *sources: str) -> str:
    """A card's Markdown, with a last section on how to cite it."""
    return (
        f"{card.strip()}\n\n## Citation\n\n"
        "Cite routebench-dataset, with the version that you used, and the work whose experiment it "
        "implements. The implementation is independent of that work and its authors.\n\n"
        f"```bibtex\n{bibtex(*sources)}\n```\n"
    )


def render_template(path: Path, values: Mapping[str, Any], **filters: Callable[[Any], str]) -> str:
    """A missing value is an error, and in HTML every value is escaped. Templates include their neighbours."""
    environment = Environment(
        loader=FileSystemLoader(path.parent),
        undefined=StrictUndefined,
        autoescape=select_autoescape(),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(filters)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(path.name).render(values)


def markdown_text(value: Any) -> str:
    """Users' words as text, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(str(value).split()))
