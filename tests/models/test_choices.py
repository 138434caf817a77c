import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset import evaluate_rules
from routebench_dataset.replies import CutReply, parse_choice
from routebench_dataset.rules import default_rules

QUEUES = ["Cedar", "Birch"]
STATEMENTS = [
    "{0}",
    " {0}.",
    '"{0}"',
    "Answer:\n\n{0}",
    "It goes to the {0} queue.",
    "{0}, because it is not painted.",
    "1. Painted ones go to {1}.\n2. This one is not.\n\n**Answer:** {0}",
    "<think>The answer is {1}.</think>\n{0}",
    '```json\n{{"answer": "{0}"}}\n```',
    "$\\boxed{{\\text{{{0}}}}}$",
    "This item was sent to {0}.",
    "It is assigned to {0}.",
    "{0} is the answer",
]
REASONED = [
    "{queue}. It {phrase}.",
    "{queue}, as it {phrase}.",
    "{queue} because it {phrase}",
    "{queue}\n\nExplanation: the {noun} {phrase}.",
]
NO_STATEMENTS = [
    "The painted sofa goes to {0}.",
    "The painted sofa goes to {0}. It is not ours.",
    "The bench was sent to {0}.",
    "{1}\nThe next sofa is bare.\nAnswer: {0}",
    "{0}. It is not.",
    "{0}. The rule says otherwise.",
    "{0}" + " because" * 50 + ".?",
    "The painted sofa goes to {0}. This sofa is bare.",
    "The wobbly sofa goes to {0}. Ours is steady.",
    "The previous sofa was sent to {0}.",
    "The last item was sent to {0}. This item differs.",
    "If it is painted,\nit goes to {0}.\nThis sofa is bare.",
    "Take a painted one. It goes to {0}. This sofa is bare.",
    "{0} is the queue for painted ones.",
    "{0} is not the answer.",
    "{0}. No.",
    "{0} (no)",
    "{0}. Not {0}.",
    "{0}. That's not it.",
    "{0}. That is not right.",
    "{0}. It does not go there.",
    "{0}. I don't know.",
    "",
    "{0}wood",
    "Not {0}.",
    "**Not** {0}",
    "Not {0} but {1}",
    "It isn't {0}.",
    "It was not sent to {0}.",
    "The sofa never goes to {0}.",
    "The sofa rarely goes to {0}.",
    "It cannot be:\n{0}",
    "Anything but {0}.",
    "The queue other than {0}.",
    "We can rule out {0}.",
    "~~{0}~~",
    "{0} is wrong.",
    "{0}? No.",
    "{0}. Wait, that is a mistake.",
    "{0} or {1}",
    "{0}\n{1}",
    "If it is painted, it goes to {0}.",
    "It goes to {0}, unless it is painted.",
    "Painted ones go to {0}.",
    "The painted sofa goes to {0}. This one is bare.",
    "The other sofa goes to {0}.",
    "<think>The answer is {0}",
]


@pytest.mark.parametrize("reply", STATEMENTS + NO_STATEMENTS)
def test_a_reply_must_state_one_choice(reply):
    for names in (QUEUES, QUEUES[::-1]):
        expected = names[0] if reply in STATEMENTS else None
        assert parse_choice(reply.format(*names), QUEUES) == expected
        assert parse_choice(reply.format(*map(str.lower, names)), QUEUES) == expected


@pytest.mark.parametrize("reply", REASONED)
def test_a_reason_and_its_negation_are_read_alike(reply):
    for category in default_rules().categories:
        for item in category.properties:
            for queue, phrase in zip(QUEUES, (item.positive, item.negative), strict=True):
                text = reply.format(queue=queue, phrase=phrase, noun=category.eval_nouns[0])
                assert parse_choice(text, QUEUES) == queue, text


@pytest.mark.parametrize(
    ("reply", "choice"),
    [("It is not painted.", "is not painted"), ("**has no lid**", "has no lid"), ("not is painted", None)],
)
def test_a_choice_may_itself_be_negative(reply, choice):
    assert parse_choice(reply, ["is painted", "is not painted", "has a lid", "has no lid"]) == choice


@given(st.lists(st.text("abA(.*|", min_size=1, max_size=4), min_size=2, max_size=4, unique=True))
def test_any_choice_parses_as_itself(choices):
    assert [parse_choice(choice, choices) for choice in choices] == choices


def test_a_reply_that_was_cut_off_states_only_a_choice_that_it_has_closed():
    assert parse_choice(CutReply("Cedar"), QUEUES) is None
    assert parse_choice(CutReply("Birch\n\nExplanation: the sofa is not"), QUEUES) == "Birch"
    assert parse_choice(CutReply("Birch\n\nWait, the sofa"), QUEUES) is None


def test_a_denied_choice_is_counted_as_unanswered():
    assert (
        evaluate_rules(lambda _: "Not Cedar.", categories=1, conditions=["direct"])["direct"]["unanswered"]
        == 32
    )
