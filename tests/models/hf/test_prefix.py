import copy

import pytest

from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.hf.supported import PREFIX_ARCHITECTURES
from tests.tiny import plain_score, tiny

CONTEXT = "Depot log for the bench.\nThe bench is painted and has wheels. It was sent to Birch.\n\n"
PROMPTS = ["The sofa is painted. It was sent to", "The sofa is wobbly and is not painted. It was sent to"]
PAIRS = [(prompt, name) for prompt in PROMPTS for name in ("Cedar", "Birch")]
SMALL = {
    "gemma2": {"head_dim": 16, "sliding_window": 12},
    "gemma3_text": {"head_dim": 16, "sliding_window": 12},
}


def local(kind, **options):
    return LocalModel(
        *tiny(kind.replace("qwen3_5_text", "qwen3.5"), **SMALL.get(kind, {})), name=kind, **options
    )


def count_tokens(model):
    counts = []
    model.check()
    model.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel()))
    return counts


@pytest.mark.parametrize("kind", [*PREFIX_ARCHITECTURES, "t5"])
def test_a_kept_context_gives_the_plain_scores_and_text(kind):
    model = local(kind)
    plain = [plain_score(model.model, model.tokenizer, CONTEXT + prompt, name) for prompt, name in PAIRS]
    written = model.generate([CONTEXT + prompt for prompt in PROMPTS], 4, "")
    with model.keeping_context():
        for model.batch_size in (None, 1):
            scores = [score.log_probability for score in model.score_after(CONTEXT, PAIRS)]
            assert scores == pytest.approx(plain, abs=2e-4)
        assert model.generate_after(CONTEXT, PROMPTS, 4, "") == written


@pytest.mark.parametrize("chat", [False, True])
def test_a_context_is_encoded_once(chat):
    network, tokenizer = tiny("llama")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}] {{ m.content }} {% endfor %}"
    model, context = LocalModel(network, tokenizer, name="llama", chat=chat), CONTEXT * 20
    whole = [score.log_probability for score in model.score([(context + p, name) for p, name in PAIRS])]
    for pair in PAIRS:  # the first calls compare the cache with plain passes
        model.score_after(context, [pair])
    counts = count_tokens(model)
    with model.keeping_context():
        scores = [model.score_after(context, [pair])[0].log_probability for pair in PAIRS]
        model.generate_after(context, PROMPTS, 2, "")
    assert scores == pytest.approx(whole, abs=2e-4)
    assert 1 < sum(counts) / len(tokenizer(context).input_ids) < 1.5


def test_nothing_is_kept_from_before_the_weights_were_edited():
    model = local("llama")
    with model.keeping_context():
        model.score_after(CONTEXT, PAIRS)
    model.model.model.layers[0].self_attn.v_proj.weight.data *= -1
    expected = plain_score(model.model, model.tokenizer, CONTEXT + PROMPTS[0], "Cedar")
    assert model.score_after(CONTEXT, PAIRS)[0].log_probability == pytest.approx(expected, abs=2e-4)
