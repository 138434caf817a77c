"""`routebench verify`: checksums, schema, and the benchmark's own guarantees."""

from pathlib import Path

from routebench_dataset.data.verify_folder import GUARANTEES, all_passed, verify_folder
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import FINAL_MODEL, RESULT_FILE, RUN_FILE, Format
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.release.write import DATA_FILES, finish_build
from routebench_dataset.results.verify import Check, VerifiedFolder, VerifyResult

SIGNS_OF_A_RUN = ({RUN_FILE, MANIFEST}, {RUN_FILE, RESULT_FILE}, {RESULT_FILE, FINAL_MODEL})


def verify(folder: StrPath) -> VerifyResult:
    """Check checksums, schema and the benchmark's own guarantees.

    Args:
        folder: A dataset or a run, or the folder that holds several.

    Returns:
        The `checks`, and whether all of them `passed`. For several, `parts` has each one's own result.

    Raises:
        InputError: The folder holds nothing of ours, or something that this release cannot check. A check
            that fails raises nothing.
    """
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"There is no folder {folder}.")
    verified = verify_folder(path) if (path / MANIFEST).exists() else _verify_each(path)
    return {**Format.VERIFY.tag, **verified}


def _verify_each(folder: Path) -> VerifiedFolder:
    parts = {part.name: _verify_part(part) for part in sorted(folder.glob("[!.]*/")) if _looks_ours(part)}
    if not parts:
        raise InputError(f"{folder} has no {MANIFEST}, and holds no dataset or run that routebench wrote.")
    checks = [
        check | {"name": f"{name}: {check['name']}"} for name in parts for check in parts[name]["checks"]
    ]
    return {"passed": all_passed(checks), "folder": str(folder), "checks": checks, "parts": parts}


def _looks_ours(folder: Path) -> bool:
    """Whether it is a dataset or a finished run, by more than one sign: any one file may be the lost one."""
    names = {path.name for path in folder.glob("*")}
    dataset = any(folder.glob(DATA_FILES)) or (folder.name in GUARANTEES and MANIFEST in names)
    return dataset or any(signs <= names for signs in SIGNS_OF_A_RUN)


def _verify_part(folder: Path) -> VerifiedFolder:
    finish_build(folder)
    if (folder / MANIFEST).exists():
        return verify_folder(folder)
    lost = Check(name="manifest", passed=False, detail=f"{MANIFEST} is missing, so nothing can be checked")
    return {"passed": False, "folder": str(folder), "checks": [lost]}
