"""What a folder is, whether it is fit to publish, and which of its files go."""

from pathlib import Path

from safetensors import SafetensorError, safe_open

from routebench_dataset.data.verify_folder import verify_folder
from routebench_dataset.errors import InputError
from routebench_dataset.files import read_config, read_json, read_text
from routebench_dataset.formats import FINAL_MODEL, RESULT_FILE, Format
from routebench_dataset.metrics import METRICS, metric_path
from routebench_dataset.models.checkpoint import ADAPTER_CONFIG
from routebench_dataset.models.pocket import HELD_OUT_TEXT, is_pocket
from routebench_dataset.release import Manifest, read_manifest
from routebench_dataset.release.hub import RepoChange
from routebench_dataset.release.manifest import CARD, MANIFEST
from routebench_dataset.release.privacy import NAME_FIELDS, public_card
from routebench_dataset.release.upload import LICENCE_FILES, MODEL_FILES, Upload, is_among
from routebench_dataset.report.licence import licence_of_run
from routebench_dataset.report.model_card import model_card
from routebench_dataset.sweeps.archive import check_run, run_uploads

MODEL_CONFIGS = ("config.json", ADAPTER_CONFIG)
WEIGHTS_INDEX = "model.safetensors.index.json"


def find_kind(folder: Path) -> str:
    if (folder / MANIFEST).is_file():
        return read_manifest(folder).kind
    if any((folder / name).is_file() for name in MODEL_CONFIGS):
        return "model"
    if _metric_script(folder).is_file():
        return "metric"
    raise InputError(f"{folder} is not a built dataset, a finished run, a sweep, a model or a metric module.")


def verified_change(folder: Path, kind: str, repo: str, offline: bool) -> RepoChange:
    """`offline` leaves the licence out of a run's card, since only the Hub may know it."""
    if kind in ("dataset", "space"):
        if failed := [check for check in verify_folder(folder)["checks"] if not check["passed"]]:
            raise InputError(f"{folder} fails verification ({failed[0]['name']}): {failed[0]['detail']}")
        manifest = read_manifest(folder)
        uploads = {path: Upload(folder / path, sha256) for path, sha256 in manifest.files.items()}
        return RepoChange(manifest, uploads, expendable=[CARD])
    is_run = (folder / MANIFEST).is_file()
    if kind == "metric":
        uploads = _metric_uploads(_metric_script(folder), repo)
    else:
        uploads = _run_uploads(folder, repo, offline) if is_run else _model_uploads(folder)
    files = {path: upload.sha256 for path, upload in uploads.items()}
    manifest = Manifest.model_validate({"kind": kind, "name": f"routebench-{kind}", "files": files})
    return RepoChange(manifest, uploads, expendable=[CARD] if is_run else [])


def _metric_script(folder: Path) -> Path:
    """The bare name of one of our metrics means the installed module."""
    if str(folder) in METRICS and not folder.exists():
        folder = Path(metric_path(str(folder)))
    return folder / f"{folder.resolve().name}.py"


def _metric_uploads(script: Path, repo: str) -> dict[str, Upload]:
    import evaluate

    try:
        evaluate.load(str(script.parent.resolve()))
    except Exception as error:  # the user's own script, which can fail in any way
        raise InputError(f"{script} does not load as a metric: {type(error).__name__}: {error}") from None
    # `evaluate` looks for a script named after the repo.
    uploads = {f"{repo.partition('/')[2]}.py": Upload.of_text(read_text(script))}
    return uploads | {
        name: Upload.of_file(script.parent / name)
        for name in (CARD, "requirements.txt")
        if (script.parent / name).is_file()
    }


def _run_uploads(folder: Path, repo: str, offline: bool) -> dict[str, Upload]:
    """The final model goes to the repo's root, where the stock loaders look for it."""
    check_run(folder)
    result = read_json(folder / RESULT_FILE, Format.RUN)
    uploads = {path.removeprefix(f"{FINAL_MODEL}/"): upload for path, upload in run_uploads(folder).items()}
    if result["kind"] == "pocket":  # its own card says what it is
        return uploads
    licence = {} if offline else licence_of_run(folder)
    return uploads | {
        CARD: Upload.of_text(model_card(repo, [result], [result], archive=False, licence=licence))
    }


def _model_uploads(folder: Path) -> dict[str, Upload]:
    needed = [*MODEL_FILES, *LICENCE_FILES, *([HELD_OUT_TEXT] if is_pocket(folder) else [])]
    if (folder / WEIGHTS_INDEX).is_file():  # shards may have any names
        shards = set(read_config(folder / WEIGHTS_INDEX).get("weight_map", {}).values())
        needed += [name for name in shards if name.endswith(".safetensors")]
    paths = [path for path in sorted(folder.glob("[!.]*")) if path.is_file() and is_among(path, needed)]
    weights = [path for path in paths if path.suffix == ".safetensors"]
    if not weights:
        raise InputError(
            f"{folder} has no model.safetensors or adapter_model.safetensors. Pickles are never published."
        )
    for path in weights:
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise InputError(f"{path} is damaged: {error}.") from None
    uploads = {path.name: Upload.of_file(path) for path in paths}
    if CARD in uploads:  # PEFT and the trainers write the base model's folder into their cards too
        configs = [read_config(folder / name) for name in MODEL_CONFIGS if name in uploads]
        sources = [config[field] for config in configs for field in NAME_FIELDS if config.get(field)]
        card = read_text(folder / CARD)
        if (public := public_card(card, sources)) != card:
            uploads[CARD] = Upload.of_text(public)
    return uploads
