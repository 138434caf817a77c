"""`routebench verify`: checksums, schema, and the benchmark's own guarantees."""

from pathlib import Path
from typing import Any

from routebench_dataset.data.verify_folder import GUARANTEES, verify_folder
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import RUN_FILE
from routebench_dataset.release.manifest import MANIFEST


def verify(folder: StrPath) -> dict[str, Any]:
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
    if (path / MANIFEST).exists():
        return verify_folder(path)
    inside = [found.parent for found in sorted(path.glob(f"[!.]*/{MANIFEST}"))]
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
    return {
        "folder": str(path),
        "passed": all(check["passed"] for check in checks),
        "checks": checks,
        "parts": parts,
    }
