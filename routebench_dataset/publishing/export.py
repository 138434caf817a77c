"""`routebench export`: a LoRA run in a form that other tools read."""

from pathlib import Path

from routebench_dataset.errors import InputError, check_choice, require
from routebench_dataset.files import MOVE_AWAY, StrPath, atomic_write, write_text
from routebench_dataset.formats import Format
from routebench_dataset.locks import locked
from routebench_dataset.models.checkpoint import pretrained_checkpoint
from routebench_dataset.release.manifest import CARD
from routebench_dataset.sweeps.archive import find_run
from routebench_dataset.sweeps.cards import export_card, licence_of
from routebench_dataset.training.results import ExportResult


def export(
    source: StrPath,
    out: StrPath,
    *,
    format: str = "merged",
    run: str = "",
    checkpoint: int | None = None,
    dtype: str | None = None,
    base: StrPath | None = None,
    trust_remote_code: bool = False,
) -> ExportResult:
    """Write a LoRA run as a merged model, or as an adapter for vLLM, with its tokenizer and a card.

    The export is read back and its logits are compared with the run's before it appears in `out`.

    Args:
        source: A run's folder, a sweep's folder, or a Hub repo as OWNER/NAME[@TAG].
        out: A new or empty folder.
        format: merged, a whole model, or vllm, an adapter with the keys that vLLM expects.
        run: The run's name, if the source is a sweep or its archive.
        checkpoint: A step that the run kept. By default, the final adapter.
        dtype: That of a merged model: by default float32, or bfloat16 if that keeps the adapter.
        base: Where the base model is, if it has moved since the run.
        trust_remote_code: Run code that comes with the model.

    Returns:
        What was written, and how far its logits are from the run's.

    Raises:
        InputError: The source is no finished LoRA run, `out` is taken, the base is not the run's, vLLM would
            refuse the adapter, bfloat16 would round it away, or the export's logits are not the run's.
            Nothing has then been written.
    """
    check_choice("format", format, ("merged", "vllm"))
    if dtype is not None:
        check_choice("dtype", dtype, ("float32", "bfloat16"))
        if format == "vllm":
            raise InputError("An adapter keeps the precision that it was trained in. Leave out --dtype.")
    folder = Path(out).resolve()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{out} is not empty. {MOVE_AWAY}")
    result, part = find_run(source, run, checkpoint)
    if result["kind"] != "lora":
        raise InputError(f"{result['name']} is a {result['kind']} run, which has no adapter to export.")

    require("train")
    from routebench_dataset.models.hf.adapters import Adapter
    from routebench_dataset.publishing.merge import Exporter

    adapter, final = Adapter.find(part), Adapter.find(find_run(source, run, None)[1])
    if not (adapter and final):
        raise InputError(f"{part} has lost an adapter.")
    original, trained_in = pretrained_checkpoint(base or str(adapter.base)), result["settings"]["dtype"]
    exporter = Exporter(adapter, original, trained_in, final, result["model"]["weights"], trust_remote_code)
    dtype = dtype or "float32"
    step = result["steps"] if checkpoint is None else checkpoint
    licence = licence_of(original.location)
    draft = folder.with_name(f"{folder.name}.unfinished-export")  # not hidden: a kill leaves a model there
    busy = f"Another command is writing {draft}. Wait for it."
    with locked(draft.with_name(f".{draft.name}.lock"), busy=busy), atomic_write(folder, draft):
        draft.mkdir()
        check = exporter.for_vllm(draft) if format == "vllm" else exporter.merged(draft, dtype)
        written = Adapter.find(draft)
        multimodal = bool(written and written.multimodal)
        write_text(draft / CARD, export_card(folder.name, result, step, check, format, multimodal, licence))
    files = sorted(folder.iterdir())
    return {
        **Format.EXPORT.tag,
        "folder": str(out),
        "format": format,
        "run": result["name"],
        "key": result["key"],
        "step": step,
        "base": result["settings"]["model"],
        "dtype": dtype,
        "files": [path.name for path in files],
        "bytes": sum(path.stat().st_size for path in files),
        **check,
    }
