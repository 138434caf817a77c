"""`routebench verify`: checksums, schema, and the benchmark's own guarantees."""

from pathlib import Path

from routebench_dataset.data.verify_folder import GUARANTEES, all_passed, verify_folder
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import RUN_FILE, Format
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.results.verify import VerifiedFolder, VerifyResult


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
    inside = [found.parent for found in sorted(folder.glob(f"[!.]*/{MANIFEST}"))]
    parts = {
        part.name: verify_folder(part)
        for part in inside
        if part.name in GUARANTEES or (part / RUN_FILE).exists()
    }
    if not parts:
        raise InputError(f"{folder} has no {MANIFEST}, and holds no dataset or run that routebench wrote.")
    checks = [
        check | {"name": f"{name}: {check['name']}"} for name in parts for check in parts[name]["checks"]
    ]
    return {"passed": all_passed(checks), "folder": str(folder), "checks": checks, "parts": parts}
