import copy
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.episodes import parse_answer
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError, ForcedChoice
from routebench_dataset.models.hf.forward import pack
from routebench_dataset.models.hf.local import LocalModel, perplexity
from routebench_dataset.models.hf.prompting import Prompter
from routebench_dataset.models.hf.supported import TREE_ARCHITECTURES, reads_trees
from routebench_dataset.rules import default_rules, make_questions
from tests.tiny import byte_tokenizer, plain_score, sentencepiece_tokenizer, tiny

MAIN = ["llama", "gpt2", "t5", "qwen3.5"]
ROWS = make_questions(default_rules().first(2), ["direct", "gold", "cloze", "retrieval_rule"])
ROWS = ROWS[::11] + ROWS[-1:]
QUESTIONS = [ForcedChoice(row["prompt"], tuple(row["choices"]), row["neutral_prompt"]) for row in ROWS]
CHAT = (
    "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% else %}{{ 'GAP' + m.content }}</s>{% endif %}{% endfor %}{{ 'OPEN' if add_generation_prompt }}"
)


def local(kind, **options):
    return LocalModel(*tiny(kind), name=kind, **options)


def with_chat(tokenizer, gap="", opening=""):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = CHAT.replace("GAP", gap).replace("OPEN", opening)
    return tokenizer


@pytest.mark.parametrize("kind", sorted({*MAIN, *TREE_ARCHITECTURES}))
def test_every_batch_size_agrees_with_plain_scoring(kind):
    model, tokenizer = tiny(kind)
    assert reads_trees(model, 100) == (kind in TREE_ARCHITECTURES)
    plain, choices = [], []
    for q in QUESTIONS:
        plain.append([plain_score(model, tokenizer, q.prompt, choice) for choice in q.choices])
        neutral = [
            plain_score(model, tokenizer, q.neutral_prompt, c) if q.neutral_prompt else 0 for c in q.choices
        ]
        choices.append(q.choices[int((torch.tensor(plain[-1]) - torch.tensor(neutral)).argmax())])
    for batch_size in (None, 1, 4, 5):
        answers = LocalModel(model, tokenizer, name=kind, batch_size=batch_size).choose(QUESTIONS)
        assert [answer.prediction for answer in answers] == choices
        for answer, expected in zip(answers, plain, strict=True):
            assert answer.scores == pytest.approx(expected, abs=2e-4)


def test_a_window_shorter_than_the_prompt_is_obeyed():
    model, tokenizer = tiny("mistral", sliding_window=8)
    answers = LocalModel(model, tokenizer, name="windowed").choose(QUESTIONS[:2])
    assert answers[1].scores[0] == pytest.approx(
        plain_score(model, tokenizer, QUESTIONS[1].prompt, QUESTIONS[1].choices[0]), abs=2e-4
    )


@pytest.mark.parametrize("kind", MAIN)
def test_editing_one_prompt_leaves_its_neighbour_alone(kind):
    model = local(kind)
    second = ("The sofa is wobbly. It was sent to", "Cedar")
    scores = [model.score([(f"The sofa is {word}", "Cedar"), second]) for word in ("painted", "not painted")]
    assert scores[0][0] != scores[1][0]
    assert scores[0][1].log_probability == pytest.approx(scores[1][1].log_probability, abs=1e-5)


IDS = st.lists(st.integers(0, 2), min_size=1, max_size=6).map(tuple)


@given(st.lists(st.tuples(IDS, IDS), max_size=12), st.sampled_from([None, 4, 100]))
def test_in_a_tree_each_answer_token_sees_exactly_its_own_past(pairs, size):
    seen = [[] for _ in pairs]
    for tree in pack(pairs, size):
        for index, slot, token in tree.reads:
            visible = [j for j, last in enumerate(tree.last_descendants) if j <= slot <= last]
            assert [tree.depths[j] for j in visible] == list(range(len(visible)))
            assert size is not None or visible == list(range(slot + 1))
            seen[index].append((*(tree.tokens[j] for j in visible), token))
    assert seen == [[prompt + answer[: k + 1] for k in range(len(answer))] for prompt, answer in pairs]


def test_the_head_runs_only_where_an_answer_is_read():
    model = local("llama")
    model.score([(QUESTIONS[0].prompt, "Cedar")])  # the first call makes trial passes too
    widths = []
    model.model.lm_head.register_forward_hook(lambda module, args, output: widths.append(output.shape[1]))
    model.score([(QUESTIONS[0].prompt, "Cedar")])
    assert widths == [1]


def test_the_result_says_whether_a_name_splits():
    prompt = QUESTIONS[0].prompt
    answers = local("llama").choose(
        [ForcedChoice(prompt, ("Cedar", "It")), ForcedChoice(prompt, ("Cedar", "Birch"))]
    )
    assert [answer.method for answer in answers] == ["first token", "whole name"]


def test_an_answer_gets_no_extra_word_start_token():
    tokenizer = sentencepiece_tokenizer()
    assert len(tokenizer(" Cedar", add_special_tokens=False).input_ids) == 2  # the trap
    ((_, answer),) = Prompter(tokenizer).pairs([("It was sent to", "Cedar")])
    assert tokenizer.convert_ids_to_tokens(list(answer)) == ["▁Cedar"]


def test_a_tokenizer_that_ends_every_text_does_not_end_the_prompt():
    pair = [("It was sent to", "Cedar")]
    assert Prompter(sentencepiece_tokenizer("<s> $A </s>")).pairs(pair) == Prompter(
        sentencepiece_tokenizer()
    ).pairs(pair)


def test_special_tokens_in_users_words_stay_text():
    assert 2 not in Prompter(sentencepiece_tokenizer()).prompts(["a </s> b"])[0]


@pytest.mark.parametrize("make", [byte_tokenizer, sentencepiece_tokenizer])
@pytest.mark.parametrize(
    ("gap", "opening", "written"), [(" ", "", " Cedar"), ("", "", "Cedar"), ("\n", "\n", "\nCedar")]
)
def test_a_chat_answer_is_spaced_as_the_template_spaces_it(make, gap, opening, written):
    tokenizer = with_chat(make(), gap, opening)
    ((prompt, answer),) = Prompter(tokenizer, chat=True).pairs([("Which?", "Cedar")])
    assert (
        list(prompt + answer)
        == tokenizer(f"[INST] Which? [/INST]{written}", add_special_tokens=False).input_ids
    )


def test_an_open_thinking_tag_is_closed():
    tokenizer = with_chat(byte_tokenizer(), opening="<think>\n")
    ((prompt, answer),) = Prompter(tokenizer, chat=True).pairs([("Which?", "Cedar")])
    assert tokenizer.decode(prompt + answer).endswith("</think>\n\nCedar")


def test_chat_needs_a_template():
    with pytest.raises(InputError, match="no chat template"):
        local("gpt2", chat=True)


@pytest.mark.parametrize("kind", MAIN)
def test_generation_is_greedy_and_does_not_depend_on_the_batch(kind):
    model = local(kind)
    model.model.generation_config.update(do_sample=True, temperature=5.0)
    prompts = ["The sofa is painted", "The sofa is wobbly", "The sofa has wheels and is not painted"]
    together = model.generate(prompts, 6, "")
    assert together == [model.generate([prompt], 6, "")[0] for prompt in prompts]
    assert kind == "t5" or len(set(together)) > 1


@pytest.mark.parametrize("kind", ["llama", "t5"])
@pytest.mark.parametrize(
    "settings",
    [
        {"suppress_tokens": list(range(3, 300)), "begin_suppress_tokens": list(range(300, 320))},
        {"bad_words_ids": [[token] for token in range(3, 300)], "sequence_bias": [[[9], 99.0]]},
        {"forced_bos_token_id": 9, "forced_eos_token_id": 9, "exponential_decay_length_penalty": (1, 9.0)},
        {"repetition_penalty": 9.0, "encoder_repetition_penalty": 9.0, "no_repeat_ngram_size": 1},
        {"num_beams": 3, "num_return_sequences": 3, "return_dict_in_generate": True, "max_length": 2},
        {"guidance_scale": 9.0, "max_time": 1e-9, "stop_strings": ["e"], "penalty_alpha": 0.9, "top_k": 4},
    ],
)
def test_no_generation_setting_changes_the_text(kind, settings):
    model = local(kind)
    expected = model.generate(["The sofa is painted"], 6, "")
    model.model.generation_config.update(**settings)
    before = model.model.generation_config.to_dict()
    assert model.generate(["The sofa is painted"], 6, "") == expected
    assert model.model.generation_config.to_dict() == before


def scripted(kind, *replies, **defaults):
    """A chat model that says `replies`, one for each row of the batch, and then "z" for ever."""
    model, tokenizer = tiny(kind)
    model.generation_config.update(**defaults)
    asked = LocalModel(model, with_chat(tokenizer), name=kind, chat=True)
    asked.check()
    steps = itertools.count()

    def say(module, args, logits):
        step = next(steps)
        for row, reply in zip(logits, replies, strict=True):
            row[-1, tokenizer.convert_tokens_to_ids([*reply, *"z" * 9][step])] += 1e4

    model.lm_head.register_forward_hook(say)
    return asked


FULL_STOP = sentencepiece_tokenizer().convert_tokens_to_ids(".")  # not a special token


@pytest.mark.parametrize("listed", [None, FULL_STOP, [0, FULL_STOP]])
def test_the_tokenizers_end_token_ends_a_reply_whatever_the_config_lists(listed):
    model = scripted("llama", ["a", "</s>"], ["b", "c", "d", "</s>"], eos_token_id=listed)
    assert model.generate(["1", "2"], 6, "") == ["a", "bcd"]


@pytest.mark.parametrize("listed", [FULL_STOP, [0, FULL_STOP]])
def test_the_configs_end_token_ends_a_reply_and_is_no_part_of_it(listed):
    model = scripted("llama", "a.", "bcd.", "e", eos_token_id=listed)
    assert model.generate(["1", "2", "3"], 6, "") == ["a", "bcd", "ezzzzz"]


def test_a_chat_reply_that_is_cut_off_gives_no_number():
    replies = scripted("llama", [*"0.2", "</s>"], "0.2567").generate(["1", "2"], 4, "")
    assert replies == ["0.2", "0.25"]
    assert list(map(parse_answer, replies)) == [0.2, None]


@pytest.mark.parametrize("least", ["min_length", "min_new_tokens"])
def test_a_checkpoints_least_length_does_not_hold_back_the_end_token(least):
    assert scripted("llama", ["a", "</s>"], **{least: 50}).generate(["1"], 6, "") == ["a"]


def test_a_decoder_may_start_with_the_end_token():
    """As BART's does."""
    model = scripted("t5", ["a", "b", "</s>"], decoder_start_token_id=sentencepiece_tokenizer().eos_token_id)
    assert LocalModel(model.model, model.tokenizer, name="t5").generate(["1"], 6, "") == ["ab"]


def test_a_prompt_past_the_context_is_an_error():
    model = LocalModel(*tiny("gpt2", n_positions=16), name="short")
    with pytest.raises(ContextError, match="reads 16"):
        model.choose(QUESTIONS[:1])
    with pytest.raises(ContextError):
        model.generate(["The sofa"], 16, "")


def test_the_batch_shrinks_when_memory_runs_out():
    model = local("qwen3.5")
    expected = model.choose(QUESTIONS)
    room = 3

    def allocate(module, args):
        if len(args[0]) > room:
            torch.empty(1 << 60, dtype=torch.uint8)

    model.model.get_input_embeddings().register_forward_pre_hook(allocate)
    assert [a.prediction for a in model.choose(QUESTIONS)] == [a.prediction for a in expected]
    assert model.batch_size <= 3
    room = 0
    with pytest.raises(InputError, match="single prompt"):
        model.choose(QUESTIONS)


def test_a_model_in_training_mode_is_scored_without_dropout_and_left_in_it():
    model = local("gpt2")
    expected = model.choose(QUESTIONS[:2])
    model.model.train()
    assert model.choose(QUESTIONS[:2]) == expected
    assert all(module.training for module in model.model.modules())


def test_nan_scores_are_an_error():
    model = local("llama")
    model.model.lm_head.weight.data.fill_(float("nan"))
    with pytest.raises(InputError, match="finite"):
        model.choose(QUESTIONS[:1])


def test_perplexity_is_that_of_the_models_own_loss():
    model = local("llama")
    ids = torch.tensor([model.tokenizer(QUESTIONS[0].prompt).input_ids])
    value, tokens = perplexity(model, [QUESTIONS[0].prompt])
    assert tokens == ids.shape[1] - 1
    assert value == pytest.approx(model.model(ids, labels=ids).loss.exp().item(), rel=1e-4)


@pytest.mark.parametrize(("template", "opening"), [("<s> $A", [1]), ("</s> $A", [2]), ("$A", [])])
def test_each_window_of_a_perplexity_begins_as_a_text_does_and_fits_the_model(template, opening):
    network, tokenizer = tiny("llama", max_position_embeddings=16)[0], sentencepiece_tokenizer(template)
    ids, size, total = tokenizer(QUESTIONS[0].prompt).input_ids, 16 - len(opening), 0
    assert len(ids) > size + 1
    for start in range(0, len(ids) - 1, size):
        added = opening if start else []
        window = torch.tensor(added + ids[start : start + size + 1])
        losses = torch.nn.functional.cross_entropy(
            network(window[None]).logits[0, :-1], window[1:], reduction="none"
        )
        total += losses[len(added) :].sum()
    value, tokens = perplexity(LocalModel(network, tokenizer, name="llama"), [QUESTIONS[0].prompt])
    assert (value, tokens) == (pytest.approx((total / tokens).exp().item(), rel=1e-4), len(ids) - 1)
