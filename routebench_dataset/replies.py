"""Finding the answer in a chat model's reply, among thinking, mark-up, working and second thoughts.

A wrong reading is worse than none. So a value counts only where a sentence states it in known words.
"""

import re

_THOUGHT = r"(?:\w+:)?(?:think|thinking|thought|reasoning)"
_THOUGHT_OPENS = re.compile(
    rf"<{_THOUGHT}>|\[THINK\]|<\|channel\|?>(?:analysis|thought)|^\s*analysis(?-i:[A-Z])", re.IGNORECASE
)
_THOUGHT_CLOSES = re.compile(
    rf"</{_THOUGHT}>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>|assistantfinal", re.IGNORECASE
)
_MARK_UP = {
    r"<\|\w+\|>|</s>|```\w*\n|\\[()\[\]]|[`$]": " ",
    r"(?<![\w)])(\*{1,3}|_{1,2})(?=\S)(.{1,200}?)(?<=\S)\1(?![\w(])": r"\2",  # emphasis, but not `2**3`
    r"\\(?:text|textbf|mathbf|mathrm)\{([^{}]*)\}": r"\1",
    r"\\boxed\{([^{}]*)\}|<answer>([^<]*)</answer>": r" answer: \1\2",
    r'\{\s*"(\w+)":\s*"?([^"{}]*)"?\s*\}': r"\1: \2",
    r"\\approx": "≈",
    r"[−–\u2011]": "-",
    r"\n\s*\n": "\n\n",
    r"([:,])\s+": r"\1 ",  # what follows a colon or a comma belongs to its sentence, on whatever line
    r"(?:Let me know|Feel free to) [^.!\n]{1,200}[.!]?\s*$": "",
}

_FILLER = (
    r"so|thus|therefore|hence|then|well|sure|ok|okay|yes|i|i['’]d|my|the|it|it['’]s|that|this|is|was|be|would|"
    r"will|should|must|think|believe|say|pick|choose|predict|guess|final|best|correct|most|likely|probably|"
    r"definitely|about|approximately|roughly|around|of|to|value|number|result|queue"
)
_GAP = r"""[\s,:=≈~"'“\u2018]"""
_SENTENCE_OPENS = r"(?:^|(?<=\n)|(?<=[.!?] )|(?<=, )(?=so\b))"
_PREAMBLE = (
    r"[-*#>]+ |(?:since|because|given|based on|according to|following|applying) (?:(?!\bif\b)[^.\n]){1,200}, "
)
_IS_THE_ANSWER = (
    r" is (?:the|my) (?:(?:best|final|correct|right) )?(?:answer|estimate|prediction|guess|choice|queue)"
)
_CLAUSE_ENDS = r"""$|\n|[.,;!]["'”’]?(?:\s|$)|(?:because|since)\b"""
_STRONG_CUE = re.compile(r"\b(?:answer|choice|estimat|predict|missing)", re.IGNORECASE)
_STEP = re.compile(
    rf"{_SENTENCE_OPENS}(?:first\b|(?:fit|compute|calculate|find|estimate|take|use) (?:an?|the|each)\b)",
    re.IGNORECASE,
)
_ABOUT_THE_ANSWER = (
    r"answer|choice|right|correct|true|queue|sent|routed|assigned|go|goes|belongs?|know|sure|tell|say|think"
)
_DENIAL = re.compile(r"\b(?:no|not|nope|never|neither|nor|cannot)\b|n['’]t\b", re.IGNORECASE)
_DOUBT = re.compile(
    r"^, (?:the|an?|which)\b|"  # the value is something else: "0.5, the slope"
    r"\b(?:this|that|it) is the (?:slope|intercept|mean)\b|"
    r"\?|\b(?:wait|actually|but|however|though|although|or|if|unless|otherwise|other|else\w*|instead|rather|"
    r"opposite|wrong|incorrect|false|mistake|correction|sorry|doubt|unlikely|impossible|out|too|this one)\b|"
    r"[=*+×]|\b(?:plus|minus|times|add|subtract|multiply|divide|let|next|now|then)\b",  # the working goes on
    re.IGNORECASE,
)


class CutReply(str):
    """A chat reply that its length limit cut off. Its end is not to be trusted: "0.2" may begin "0.25"."""


def without_thinking(reply: str) -> str:
    """What follows the last thought. A thought that never ends leaves nothing."""
    rest = _THOUGHT_CLOSES.split(reply)[-1]
    return "" if _THOUGHT_OPENS.search(rest) else rest.strip()


def plain_text(reply: str, closed: str) -> str:
    """A reply less its thinking, and less its Markdown, LaTeX or JSON.

    A cut reply leaves nothing, unless it opens with `closed`: the pattern of an answer that is plainly whole.
    """
    text = without_thinking(reply)
    for pattern, replacement in _MARK_UP.items():
        text = re.sub(pattern, replacement, text)
    text = text.strip()
    if not isinstance(reply, CutReply):
        return text
    return text.rstrip("+-.0123456789") + "…" if re.match(closed, text, re.IGNORECASE) else ""


def stated_values(text: str, value: str, cue: str, aside: str) -> list[str]:
    """Every value that a reply gives as its answer, and any that it names later. They should all agree.

    Args:
        text: The reply, as `plain_text` leaves it.
        value: The pattern of a value.
        cue: The pattern of the words that announce an answer. Only at the reply's start, or alone in its last
            paragraph, may a value do without them.
        aside: The pattern of a remark that may follow a value at once.

    Returns:
        The values as they are written. There is none if no statement is firm, or if the last one is denied,
        doubted or worked on.
    """
    lead = rf"(?:{_PREAMBLE})?(?P<lead>{_GAP}*(?:(?:(?P<cue>{cue})|{_FILLER}){_GAP}+){{0,12}})"
    ending = rf"""(?P<named>{_IS_THE_ANSWER})?(?=["'”’]? *(?:{_CLAUSE_ENDS}|{aside}))"""
    statements = [
        found
        for found in re.finditer(rf"{_SENTENCE_OPENS}{lead}(?P<value>{value}){ending}", text, re.IGNORECASE)
        if not _DENIAL.search(found["lead"]) and (found["cue"] or found["named"] or _stands_alone(found))
    ]
    if not any(map(_is_firm, statements)):
        return []
    rest = text[statements[-1].end() :]
    if _DOUBT.search(rest) or _STEP.search(rest) or _retracts(rest, value):
        return []
    later = re.finditer(rf"(?<!\w)(?:{value})", rest, re.IGNORECASE)
    return [found["value"] for found in statements] + [found[0] for found in later]


def _stands_alone(statement: re.Match[str]) -> bool:
    text = statement.string
    if statement.start("lead") == 0:
        return True
    before, after = text[: statement.start("value")], text[statement.end() :]
    if after.strip() not in ("", ".") or not re.search(r"[.\d] *\n\n\s*$", before):
        return False
    return not _STEP.match(re.split(r"\. |\n", before.strip())[-1])  # or it is only that step's result


def _is_firm(statement: re.Match[str]) -> bool:
    """In the middle of a reply, "y = 0.3" or "it goes to Cedar" may be working, or be about another case."""
    in_last_sentence = not re.search(r"\n|[.!?]\s", statement.string[statement.end() :])
    called_the_answer = statement["named"] or _STRONG_CUE.search(statement["lead"])
    return statement.start() == 0 or in_last_sentence or bool(called_the_answer)


def _retracts(rest: str, value: str) -> bool:
    """Whether a denial is bare ("No.") or is about the answer. "It is not painted" is only a reason."""
    denial = rf"(?:{_DENIAL.pattern})(?: (?:be|the|an?|my|in|to|it|that|this|so|really|quite|good|at all))*"
    denied = rf" *(?:$|[.,;:!)\n]|- )| (?:{_ABOUT_THE_ANSWER}|{value})\b"
    return bool(re.search(rf"{denial}(?:{denied})", rest, re.IGNORECASE))
