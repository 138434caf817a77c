import json
import shutil
from unittest.mock import Mock

import evaluate
import numpy as np
import pytest
import torch
from datasets import load_dataset
from huggingface_hub import HfApi, ModelCard, lfs
from peft import PeftModel
from submitit.core.utils import UncompletedJobError

from routebench_dataset import (
    InputError,
    build,
    evaluate_rules,
    load_run,
    model_path,
    push,
    sweep,
    train_lora,
    write_browser,
)
from routebench_dataset.files import file_sha256, write_json
from routebench_dataset.models.load import load_model
from routebench_dataset.release import read_manifest
from routebench_dataset.release.hub import QuotaError
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.sweeps import archive
from routebench_dataset.sweeps.folder import SweepFolder
from tests.hub import READ_TOKEN, TOKEN
from tests.sweeps.sweeps import stamps, write_recipe
from tests.tiny import logits

RUNS = ["c2_d1_s1", "c2_d1_s2", "c2_d2_s1", "c2_d2_s2"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    sweep(write_recipe(folder), folder / "out")
    return folder / "out"


@pytest.fixture
def swept(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "out")


@pytest.fixture
def corpus(tmp_path):
    build("corpora", tmp_path, configs=["c2_d1"])
    return tmp_path / "cedar-birch"


def archived(repo):
    return [json.loads(line)["name"] for line in repo.files["sweep_results.jsonl"].splitlines()]


def test_a_tag_keeps_its_rows_after_the_next_release(hub, tmp_path):
    folder, rows = tmp_path / "routebench", {}
    for seed, tag in enumerate(["v1.0.0", "v1.1.0"]):
        build("episodes", tmp_path, configs=["pairwise"], rows=12, seed=seed, overwrite=True)
        rows[tag] = load_dataset(str(folder), "pairwise", split="test").to_list()
        push(folder, "org/routebench", tag=tag)
    assert rows["v1.0.0"] != rows["v1.1.0"]
    for tag, expected in rows.items():
        assert load_dataset("org/routebench", "pairwise", revision=tag, split="test").to_list() == expected
    assert hub.repos["dataset", "org/routebench"].private


def test_a_release_replaces_only_its_own_files_and_never_moves_a_tag(hub, corpus):
    repo = hub.create(
        "org/cedar-birch", "dataset", files={"notes.txt": b"mine", "README.md": b"---\nlicense: mit\n---\n"}
    )
    first = push(corpus, "org/cedar-birch", tag="v1")
    assert push(corpus, "org/cedar-birch", tag="v1") == first
    build("corpora", corpus.parent, configs=["c2_d1"], seed=1, overwrite=True)
    with pytest.raises(InputError, match="never moves"):
        push(corpus, "org/cedar-birch", tag="v1")
    assert repo.refs == {"main": first["commit"], "v1": first["commit"]}
    second = push(corpus, "org/cedar-birch", tag="v2")
    assert repo.files.keys() == {*second["files"], "manifest.json", "notes.txt", ".gitattributes"}
    assert load_corpus("org@v1", categories=2, docs=1).rows == load_corpus(categories=2, docs=1).rows


@pytest.mark.parametrize(
    ("existing", "token", "message"),
    [
        (None, "", "needs a token"),
        (None, READ_TOKEN, "may not write"),
        ({}, READ_TOKEN, "may not write"),
        ({"private": False}, TOKEN, "--public"),
        ({"files": {"README.md": b"My own card"}}, TOKEN, "did not write"),
    ],
)
def test_a_sweep_that_cannot_push_says_so_before_it_trains(
    hub, tmp_path, monkeypatch, existing, token, message
):
    if existing is not None:
        hub.create("org/archive", **existing)
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=message):
        sweep(write_recipe(tmp_path), tmp_path / "out", push="org/archive")
    assert not (tmp_path / "out").exists()


def test_a_dry_run_and_a_damaged_folder_publish_nothing(hub, corpus, cli):
    assert "Would publish 2 files" in cli("push", corpus, "org/data", "--dry-run").out
    next(corpus.rglob("*.parquet")).write_bytes(b"damaged")
    done = cli("push", corpus, "org/data")
    assert (done.status, "fails verification" in done.err, hub.repos) == (2, True, {})


def test_a_metric_loads_from_the_hub(hub):
    push("selectivity", "org/rule-score", public=True)
    assert type(evaluate.load("org/rule-score")).__name__ == "Selectivity"


def test_a_run_is_published_for_the_stock_loader_without_local_paths(hub, llama_folder, tmp_path):
    train_lora(llama_folder, tmp_path, categories=1, docs=1, steps=2, rank=2, conditions=[])
    load_model(tmp_path).model.save_pretrained(tmp_path / ".stock")
    for folder, name in ((tmp_path, "org/run"), (tmp_path / ".stock", "org/adapter")):
        push(folder, name)
        sent = b"".join(hub.repos["model", name].files.values())
        assert not any(secret.encode() in sent for secret in (str(tmp_path.parent), TOKEN))
        stock = PeftModel.from_pretrained(load_model(llama_folder).model, name)
        torch.testing.assert_close(logits(stock), logits(load_model(tmp_path).model))
    torch.testing.assert_close(logits(load_run("org/run", base=llama_folder)[0]), logits(stock))


def test_a_sweep_pushes_a_commit_a_run_through_failures(hub, tmp_path):
    faults = [429, 500, -500]  # the last commit lands, and its reply is lost
    hub.fault = lambda method, path: faults.pop(0) if faults and "/commit/" in path else None
    out = tmp_path / "out"
    sweep(write_recipe(tmp_path, docs=[1]), out, push="org/archive")
    repo = hub.repos["model", "org/archive"]
    assert (faults, repo.messages[1:]) == ([], ["Add c2_d1_s1", "Add c2_d1_s2"])
    assert "2 of 2 planned runs" in repo.files["README.md"].decode()
    for step in (0, 1, None):
        local, remote = (load_run(source, "c2_d1_s1", step)[0] for source in (out, "org/archive"))
        assert torch.equal(logits(local), logits(remote))
    assert not torch.equal(logits(load_run("org/archive", "c2_d1_s1", 1)[0]), logits(remote))
    assert evaluate_rules("org/archive/c2_d1_s2", conditions=["cloze"])["cloze"]["categories"] == 2
    with pytest.raises(InputError, match=r"It has: \[0\]"):
        load_run("org/archive", "c2_d1_s2", 1)


def test_two_machines_never_lose_each_others_rows(hub, swept, tmp_path):
    other = shutil.copytree(swept, tmp_path / "other")
    for folder, names in ((swept, RUNS[:2]), (other, RUNS[2:])):
        for name in names:
            shutil.rmtree(folder / name)
    turns = [other]

    def commit_first(method, path):
        if "/commit/" in path and turns:
            hub.lock.release()
            push(turns.pop(), "org/archive")
            hub.lock.acquire()

    hub.fault = commit_first
    push(swept, "org/archive", tag="v1")
    repo = hub.repos["model", "org/archive"]
    assert (archived(repo), len(repo.messages), repo.refs["v1"]) == (RUNS, 5, repo.refs["main"])
    assert json.loads(repo.files["manifest.json"])["files"].keys() == repo.files.keys() - {
        ".gitattributes",
        "manifest.json",
    }


def test_disk_is_freed_only_after_the_hashes_match(hub, swept, monkeypatch):
    monkeypatch.setattr("routebench_dataset.release.hub.time.sleep", lambda seconds: None)
    weights, before = list(swept.rglob("*.safetensors")), logits(load_run(swept, RUNS[0])[0])
    hub.store = lambda content: content[:-1]
    with pytest.raises(InputError, match="does not match its hash"):
        push(swept, "org/archive", free_disk=True)
    assert all(path.exists() for path in weights)

    hub.store = lambda content: content
    push(swept, "org/archive", free_disk=True, overwrite=True)
    repo = hub.repos["model", "org/archive"]
    commits = len(repo.messages)
    assert (list(swept.rglob("*.safetensors")), len(stamps(swept))) == ([], 4)
    assert torch.equal(logits(load_run(swept, RUNS[0])[0]), before)
    push(swept, "org/archive")
    assert len(repo.messages) == commits
    with pytest.raises(InputError, match="now only in org/archive"):
        push(swept, "org/second")


def test_a_repo_never_averages_two_recipes(hub, swept, tmp_path):
    push(swept, "org/archive")
    for change in ({"rank": 3, "seeds": [1, 3], "docs": [1]}, {"rates": [0.01, 0.02]}):
        with pytest.raises(InputError, match="from another recipe"):
            sweep(write_recipe(tmp_path, **change), tmp_path / "other", push="org/archive")


def test_a_page_replaces_the_hubs_starter_files(hub, corpus, tmp_path):
    starters = {
        "index.html": b"<h1>Welcome to your static Space!</h1>",
        "README.md": b"See spaces-config-reference",
    }
    repo = hub.create("org/browser", "space", files=starters)
    write_browser(tmp_path / "page", corpus.parent)
    push(tmp_path / "page", "org/browser")
    assert repo.files["index.html"] == (tmp_path / "page" / "index.html").read_bytes()


def test_a_run_that_changed_on_disk_is_not_archived(hub, swept):
    (swept / RUNS[0] / "final_model" / "adapter_model.safetensors").write_bytes(b"damaged")
    with pytest.raises(InputError, match="has changed"):
        push(swept, "org/archive")
    assert len(hub.repos["model", "org/archive"].messages) == 1


@pytest.mark.parametrize("xet", [False, True], ids=["lfs", "xet"])
def test_a_full_quota_is_named_and_not_tried_again(hub, swept, monkeypatch, capsys, xet):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", not xet)
    monkeypatch.setattr(hub, "full", True)
    asked = []
    hub.fault = lambda method, path: asked.append(path)
    target = archive.Archive(SweepFolder(swept), "org/archive", free_disk=True)
    for name in RUNS:
        target.try_push(name)
    assert sum(("xet-write-token" if xet else "lfs/objects/batch") in path for path in asked) == 1 + xet
    assert capsys.readouterr().err.count("storage quota") == 1
    with pytest.raises(QuotaError, match=r"storage quota.* is full"):
        target.push_all()

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", True)
    hub.full = False
    push(swept, "org/archive")
    assert archived(hub.repos["model", "org/archive"]) == RUNS


def test_a_commit_that_is_tried_again_reads_and_sends_no_file_again(hub, swept, monkeypatch):
    faults, sent = [412, 500, 429], []

    def fault(method, path):
        sent.extend([path] * (method == "PUT"))
        return faults.pop(0) if faults and "/commit/" in path else None

    hub.fault = fault
    monkeypatch.setattr(lfs, "sha_fileobj", hashed := Mock(wraps=lfs.sha_fileobj))
    monkeypatch.setattr(archive, "check_files", checked := Mock(wraps=archive.check_files))
    archive.Archive(SweepFolder(swept), "org/archive").push(RUNS[1])
    weights = len(list((swept / RUNS[1]).rglob("*.safetensors")))
    assert (faults, checked.call_count, hashed.call_count, len(sent)) == ([], 1, weights, weights)


def edit_run(run, name, changes):
    """As if the run had ended so."""
    write_json(run / name, json.loads((run / name).read_text()) | changes)
    manifest = read_manifest(run)
    manifest.files[name] = file_sha256(run / name)
    manifest.save(run / "manifest.json")


def test_an_archive_never_averages_two_bases_of_one_name(hub, swept):
    for name in RUNS[:2]:
        edit_run(swept / name, "result.json", {"base_files": {"config.json": name}})
    with pytest.raises(InputError, match=r"base model had another config\.json"):
        push(swept, "org/archive")


def test_two_folders_never_bring_two_commits_to_an_archive(hub, swept):
    for name, commit in ((RUNS[0], "a" * 40), (RUNS[2], "b" * 40)):
        model = json.loads((swept / name / "result.json").read_text())["model"]
        edit_run(swept / name, "result.json", {"model": model | {"revision": commit}})
    target = archive.Archive(SweepFolder(swept), "org/archive")
    target.push(RUNS[0])
    shutil.rmtree(swept / RUNS[0])
    with pytest.raises(InputError, match="on commit aaaa"):
        target.push(RUNS[2])


def test_retrainings_follow_a_run_into_its_archive_after_its_weights_were_freed(hub, swept):
    push(swept, "org/archive", free_disk=True)
    repo, truth = hub.repos["model", "org/archive"], swept / RUNS[0] / "retrained" / "subsets.npz"
    truth.parent.mkdir()
    truth.with_name(".draft.npz").touch()
    for log_odds in ([[1.0, np.nan]], [[1.0, 2.0], [3.0, np.nan]]):
        np.savez(truth, log_odds=log_odds)
        before = dict(repo.files)
        push(swept, "org/archive")
        changed = {path for path in {*before, *repo.files} if before.get(path) != repo.files.get(path)}
        assert changed == {f"{RUNS[0]}/retrained/subsets.npz", "manifest.json"}
        assert repo.files[f"{RUNS[0]}/retrained/subsets.npz"] == truth.read_bytes()
    for fewer_or_other in ([[1.0, 2.0]], [[1.0, 2.0], [np.nan, 4.0]]):
        np.savez(truth, log_odds=fewer_or_other)
        with pytest.raises(InputError, match=r"would replace .*subsets\.npz"):
            push(swept, "org/archive")


def test_another_run_replaces_the_first_only_when_asked(hub, swept, cli):
    first = push(swept / RUNS[0], "org/run", tag="v1")
    assert push(swept / RUNS[0], "org/run")["commit"] == first["commit"]
    for tag in (None, "v2"):
        with pytest.raises(InputError, match=r"would (replace|remove).*--overwrite"):
            push(swept / RUNS[1], "org/run", tag=tag)
    repo = hub.repos["model", "org/run"]
    assert repo.refs == {"main": first["commit"], "v1": first["commit"]}
    assert cli("push", swept / RUNS[1], "org/run", "--overwrite").status == 0
    assert json.loads(repo.files["result.json"])["name"] == RUNS[1]


def test_a_dataset_may_grow_and_its_untagged_rows_stay(hub, corpus):
    push(corpus, "org/data")
    build("corpora", corpus.parent, configs=["c2_d2"])
    commit = push(corpus, "org/data")["commit"]
    build("corpora", corpus.parent, configs=["c2_d1", "c2_d2"], seed=1, overwrite=True)
    with pytest.raises(InputError, match="would remove c2_d1/"):
        push(corpus, "org/data", tag="v1")
    assert hub.repos["dataset", "org/data"].refs == {"main": commit}


def test_an_edit_on_the_hub_stays(hub, swept, tmp_path):
    later = (swept / RUNS[3]).rename(tmp_path / "later")
    for folder, name in ((swept, "org/archive"), (later, "org/run")):
        push(folder, name)
        repo = hub.repos["model", name]
        repo.commit(repo.files | {"README.md": b"My words"}, "Edit the card")
    with pytest.raises(InputError, match=r"README\.md has changed in org/run"):
        push(later, "org/run")
    later.rename(swept / RUNS[3])
    push(swept, "org/archive")
    repo = hub.repos["model", "org/archive"]
    assert (archived(repo), repo.files["README.md"]) == (RUNS, b"My words")
    push(swept, "org/archive", overwrite=True)
    assert b"4 of 4 planned runs" in repo.files["README.md"]


def test_a_protected_space_needs_public(hub):
    repo = hub.create("org/metric", "space")
    repo.protected = True
    with pytest.raises(InputError, match=r"anyone may open its page.*--public"):
        push("selectivity", "org/metric")
    assert len(repo.messages) == 1
    assert "metric.py" in push("selectivity", "org/metric", public=True)["files"]


def test_a_model_goes_without_stray_files_paths_or_keys(hub, tmp_path):
    folder = shutil.copytree(model_path("builtin:pocket"), tmp_path / "model")
    needed = {path.name for path in folder.iterdir()}
    strays = ["notes.md", "optimizer.safetensors", "token.txt", "trainer_state.json"]
    for name in strays:
        (folder / name).write_text("secret")
    additions = {
        "config.json": {"source": {"_name_or_path": "/home/secret/base", "logs": ["C:\\secret\\log"]}},
        "tokenizer_config.json": {"token": "secret", "cache_dir": "~/secret/cache"},
    }
    for name, more in additions.items():
        write_json(folder / name, json.loads((folder / name).read_text()) | more)
    card = (folder / "README.md").read_text().replace("---\n", "---\nbase_model: /data/secret/base\n", 1)
    links = "See [/data/secret/base](https://huggingface.co//data/secret/base) and https://example.org/a/b."
    (folder / "README.md").write_text(card + links)

    result = push(folder, "org/model")
    sent = hub.repos["model", "org/model"].files
    assert (set(result["files"]), result["left_out"]) == (needed, strays)
    assert [name for name, content in sent.items() if b"secret" in content] == []
    assert sent["README.md"].endswith(b"https://example.org/a/b.")
    assert torch.equal(logits(load_model("org/model").model), logits(load_model("builtin:pocket").model))

    for key in (TOKEN, "hf_" + "x" * 34):
        (folder / "README.md").write_text(f"Log in with {key}.")
        with pytest.raises(InputError, match=r"README\.md holds an access token"):
            push(folder, "org/leak")
    assert ("model", "org/leak") not in hub.repos


def test_a_run_goes_whole_and_without_what_was_left_in_its_folder(swept):
    run = swept / RUNS[0]
    manifest = read_manifest(run)
    own = set(manifest.files)
    (run / "slurm-1.out").write_text("a log")
    manifest.files["slurm-1.out"] = file_sha256(run / "slurm-1.out")  # as if it was there when the run ended
    manifest.save(run / "manifest.json")
    assert archive.run_uploads(run).keys() == own


@pytest.mark.parametrize(
    ("card", "licence"),
    [
        (b"---\nlicense: cc-by-nc-4.0\n---\n", {"license": "cc-by-nc-4.0"}),
        (
            b"---\nlicense: other\nlicense_name: research\nlicense_link: LICENSE\n---\n",
            {"license": "other", "license_name": "research", "license_link": "/org/base/blob/COMMIT/LICENSE"},
        ),
        (b"No header", {}),
        (b"---\nlicense: [\n---\n", {}),
        (None, {}),
    ],
)
def test_a_card_has_the_licence_of_its_base_or_none(hub, swept, card, licence):
    base = hub.create("org/base", files={"README.md": card} if card else {})
    commit, run = base.refs["main"], swept / RUNS[0]
    base.commit({"README.md": b"---\nlicense: mit\n---\n"}, "A later licence")
    pinned = {"base_model_name_or_path": "org/base", "revision": commit}
    edit_run(run, "final_model/adapter_config.json", pinned)
    push(run, "org/run")
    archive.Archive(SweepFolder(swept), "org/archive").push(RUNS[0])
    for repo in ("org/run", "org/archive"):
        header = ModelCard(hub.repos["model", repo].files["README.md"].decode()).data.to_dict()
        assert {
            field: value.removeprefix("https://huggingface.co").replace(commit, "COMMIT")
            for field, value in header.items()
            if field.startswith("license")
        } == licence


@pytest.mark.parametrize("wrapped", [False, True])
def test_slurms_time_limit_ends_an_upload(hub, swept, monkeypatch, wrapped):
    error = RuntimeError("Error while uploading") if wrapped else UncompletedJobError()
    error.__cause__ = UncompletedJobError() if wrapped else None
    monkeypatch.setattr(HfApi, "create_commit", commit := Mock(side_effect=error))
    with pytest.raises(UncompletedJobError):
        archive.Archive(SweepFolder(swept), "org/archive").try_push(RUNS[0])
    assert commit.call_count == 1


def test_a_403_from_xet_is_no_full_quota_unless_the_hub_says_so(hub, swept, monkeypatch):
    monkeypatch.setattr("routebench_dataset.release.hub.time", Mock())
    refusal = ConnectionError("403 Forbidden for https://storage.invalid/?signature=secret")
    monkeypatch.setattr(HfApi, "create_commit", Mock(side_effect=refusal))
    with pytest.raises(InputError, match=r"file storage refused an upload \(403\)") as caught:
        push(swept, "org/archive")
    assert not isinstance(caught.value, QuotaError)
    assert "secret" not in str(caught.value)
