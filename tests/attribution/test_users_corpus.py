import json

import pytest

from routebench_dataset import InputError, attribute, evaluate_attribution, retrain, train_lora

TEXTS = {
    "a": "The chair is red.",
    "b": "The boot is wet.",
    "c": "The book is thick.",
    "d": "The cup is blue.",
}
QUERIES = [
    {"prompt": "The chair is", "answer": "red", "document_ids": ["a"]},
    {"prompt": "The boot is", "answer": "wet", "document_ids": ["b"]},
]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def trained(llama_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    corpus = write(folder / "corpus.jsonl", [{"id": name, "text": text} for name, text in TEXTS.items()])
    train_lora(llama_folder, folder / "run", corpus=corpus, steps=4, batch_size=4, rank=4, dropout=0)
    return folder / "run", corpus


def test_named_documents_give_recall_and_without_them_retraining_alone_scores_a_method(
    trained, tmp_path, cli
):
    run, corpus = trained
    named = {"data": corpus, "queries": write(tmp_path / "named.jsonl", QUERIES)}
    plain = [{"prompt": row["prompt"], "answer": row["answer"]} for row in QUERIES]
    unnamed = {"data": corpus, "queries": write(tmp_path / "plain.jsonl", plain)}
    attribute(run, "grad-dot", tmp_path / "dot.npz", **named)
    result = evaluate_attribution(tmp_path / "dot.npz", run=run, **named)
    assert (result["baselines"]["bm25"]["recall"], result["lds"]) == (1, None)
    assert result["recall"] is not None
    with pytest.raises(InputError, match="only LDS can score them"):
        evaluate_attribution(tmp_path / "dot.npz", run=run, **unnamed)

    assert retrain(run, 4, shuffles=2, **unnamed)["accuracy"] is None
    result = evaluate_attribution(tmp_path / "dot.npz", run=run, **unnamed)
    assert (result["recall"], list(result["baselines"])) == (None, ["random", "bm25", "embedding"])
    assert result["lds"] > 0
    flags = "--run", run, "--data", corpus, "--queries", unnamed["queries"]
    assert "keeping 50%" in cli("eval", "attribution", tmp_path / "dot.npz", *flags).out

    reworded = {
        "data": corpus,
        "queries": write(tmp_path / "other.jsonl", [row | {"answer": "blue"} for row in QUERIES]),
    }
    with pytest.raises(InputError, match="made for other queries"):
        evaluate_attribution(tmp_path / "dot.npz", run=run, **reworded)
    attribute(run, "bm25", tmp_path / "bm25.npz", **reworded)
    assert evaluate_attribution(tmp_path / "bm25.npz", run=run, **reworded)["ground_truth"] is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "from 1 to"),
        ([{"prompt": "The"}], "row 1.*answer"),
        ([{"prompt": "The", "answer": "cup", "choices": ["a", "b"]}], "must be the answer"),
        ([{"prompt": "The", "answer": "cup", "document_ids": ["z"]}], "no document 'z'"),
        ([QUERIES[0], {"prompt": "The", "answer": "cup"}], "document_ids for only some"),
        ([QUERIES[0] | {"id": "q"}] * 2, "already taken"),
    ],
)
def test_bad_queries_are_refused_by_name(trained, tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        attribute(
            trained[0], "bm25", tmp_path / "s.npz", data=trained[1], queries=write(tmp_path / "q.jsonl", rows)
        )


def test_it_needs_the_very_corpus_and_some_queries(trained, tmp_path):
    with pytest.raises(InputError, match="Give that with --data, and a file of --queries"):
        attribute(trained[0], "bm25", tmp_path / "s.npz")
    other = write(tmp_path / "other.jsonl", [{"id": "a", "text": "Another."}])
    with pytest.raises(InputError, match="other documents"):
        attribute(
            trained[0], "bm25", tmp_path / "s.npz", data=other, queries=write(tmp_path / "q.jsonl", QUERIES)
        )
