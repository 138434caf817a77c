"""Which of `sweep`'s options go together."""

from collections.abc import Mapping

from routebench_dataset.errors import InputError
from routebench_dataset.progress import say

FOR_TRAINING = ("workers", "slurm", "push", "public", "free_disk", "report_to", "trust_remote_code")


def check_flags(options: Mapping[str, object]) -> None:
    """Refuse what cannot be done. An option with no effect gets a warning, as the first release took it."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    if "recipe" not in given and not {"table", "out"} <= given:
        raise InputError("Name a --recipe, such as smoke. Only --table or --status with --out needs none.")
    if "check" in given and given & {"dry_run", "table"}:
        raise InputError("--check does not go with --dry-run, --table or --status. Give one of them.")
    if "recipe" in given and "free_disk" in given and not options["push"]:
        raise InputError("--free-disk removes weights that the Hub has, so it needs --push.")
    if "recipe" in given and isinstance(workers := options["workers"], int) and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")

    idle: tuple[str, ...]
    if "recipe" not in given:
        idle, where = ("data", "dry_run", *FOR_TRAINING), "beside --table without --recipe"
    elif "dry_run" in given:
        idle, where = ("table", *FOR_TRAINING), "beside --dry-run"
    elif "table" in given:
        idle, where = FOR_TRAINING, "beside --table"
    else:
        idle, where = () if options["push"] else ("public",), "without --push"
    warn_of_no_effect([name for name in idle if name in given], where)


def warn_of_no_effect(names: list[str], where: str) -> None:
    for name in names:
        say(f"Warning: --{name.replace('_', '-')} has no effect {where}.")
