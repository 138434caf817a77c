"""Finding a recipe, built in or the user's own, and turning it into runs."""

from importlib.resources import files
from pathlib import Path

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, read_toml, validate
from routebench_dataset.training.run import PlannedRun

BUILT_IN = {
    path.stem: path for path in sorted(Path(str(files("routebench_dataset")), "recipes").glob("*.toml"))
}


def recipe_path(recipe: StrPath) -> Path:
    if recipe in BUILT_IN:
        return BUILT_IN[str(recipe)]
    if not Path(recipe).is_file():
        raise InputError(f"There is no recipe file {recipe}. The built-in recipes are {', '.join(BUILT_IN)}.")
    return Path(recipe)


def plan_runs(
    recipe: StrPath, data: StrPath | None = None, trust_remote_code: bool = False
) -> list[PlannedRun]:
    path = recipe_path(recipe)
    values = read_toml(path)
    kind = str(values.get("kind", "lora"))
    check_choice("kind of recipe", kind, ("lora", "dense"))
    if kind == "dense":
        from routebench_dataset.training.dense.recipe import DenseRecipe

        if data is not None:
            raise InputError("A dense recipe trains on the endless stream. Leave out --data.")
        return validate(DenseRecipe, values, str(recipe)).runs()
    from routebench_dataset.training.lora.recipe import LoraRecipe

    return validate(LoraRecipe, values, str(recipe)).runs(data, trust_remote_code)
