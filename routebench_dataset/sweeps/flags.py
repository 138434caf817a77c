"""Which of `sweep`'s options go together."""

from collections.abc import Mapping, Sequence

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.release.hub import check_names

FOR_TRAINING = ("workers", "slurm", "device", "push", "public", "free_disk", "report_to", "trust_remote_code")
DEVICES = ("auto", "cpu", "cuda", "mps")


def check_flags(options: Mapping[str, object]) -> None:
    """Refuse what cannot be done, and what would have no effect."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    if "recipe" not in given and not {"table", "out"} <= given:
        raise InputError("Name a --recipe, such as smoke. Only --table or --status with --out needs none.")
    if "check" in given and given & {"dry_run", "table"}:
        raise InputError("--check does not go with --dry-run, --table or --status. Give one of them.")

    idle: tuple[str, ...]
    if "recipe" not in given:
        idle, where = ("data", "dry_run", *FOR_TRAINING), "beside --table or --status without --recipe"
    elif "table" in given:
        idle, where = ("dry_run", *FOR_TRAINING), "beside --table or --status"
    elif "dry_run" in given:
        idle, where = FOR_TRAINING, "beside --dry-run"
    else:
        idle, where = () if "push" in given else ("public", "free_disk"), "without --push"
    refuse_no_effect([name for name in idle if name in given], where)

    if isinstance(workers := options["workers"], int) and workers < 1:
        raise InputError(f"The number of workers must be 1 or more, not {workers}.")
    if "device" in given:
        check_choice("device", str(options["device"]), DEVICES)
    if "push" in given:
        check_names(str(options["push"]))


def refuse_no_effect(names: Sequence[str], where: str) -> None:
    if flags := " and ".join(f"--{name.replace('_', '-')}" for name in names):
        verb, them = ("has", "it") if len(names) == 1 else ("have", "them")
        raise InputError(f"{flags} {verb} no effect {where}. Leave {them} out.")
