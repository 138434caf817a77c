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
    r":\s+": ": ",  # what follows a colon belongs to its sentence, on whatever line
}

_FILLER = (
    r"so|thus|therefore|hence|then|well|sure|ok|okay|yes|i|i['’]d|my|the|it|it['’]s|that|this|is|was|be|would|"
    r"will|should|must|think|believe|say|pick|choose|predict|guess|final|best|correct|most|likely|probably|"
    r"definitely|about|approximately|roughly|around|of|to|value|number|result|queue"
)
_GAP = r"""[\s,:=≈~"'“\u2018]"""
_SENTENCE_OPENS = r"(?:^|(?<=\n)|(?<=[.!?] )|(?<=, )(?=so\b))"
_PREAMBLE = r"[-*#>]+ |(?:since|because|given|based on|according to) (?:(?!\bif\b)[^.\n]){1,200}, "
_ASIDE = r"\((?:approx|estimat|round)[a-z. ]*\)"
_CLAUSE_ENDS = rf"""["'”’]? *(?:$|\n|[.,;!]["'”’]?(?:\s|$)|{_ASIDE}|(?:because|since)\b)"""
_REASON = re.compile(r"\b(?:because|since)\b[^.\n]*", re.IGNORECASE)
_DENIAL = re.compile(r"\b(?:no|not|nope|never|neither|nor|cannot)\b|n['’]t\b", re.IGNORECASE)
_DOUBT = re.compile(
    r"^, (?:the|an?|which)\b|"  # the value is something else: "0.5, the slope"
    r"\?|\b(?:wait|actually|but|however|though|although|or|if|unless|otherwise|other|else\w*|instead|rather|"
    r"opposite|wrong|incorrect|false|mistake|correction|sorry|doubt|unlikely|impossible|out|too|this one)\b|"
    r"[=*+×]|\b(?:plus|minus|times|add|subtract|multiply|divide|let|next|now|then)\b",  # the working goes on
    re.IGNORECASE,
)


class CutReply(str):
    """A chat reply that its length limit cut off. It states nothing: "0.2" may be the start of "0.25"."""


def without_thinking(reply: str) -> str:
    """What follows the last thought. A thought that never ends leaves nothing."""
    rest = _THOUGHT_CLOSES.split(reply)[-1]
    return "" if _THOUGHT_OPENS.search(rest) else rest.strip()


def plain_text(reply: str) -> str:
    """A reply less its thinking, and less its Markdown, LaTeX or JSON."""
    if isinstance(reply, CutReply):
        return ""
    text = without_thinking(reply)
    for pattern, replacement in _MARK_UP.items():
        text = re.sub(pattern, replacement, text)
    return text.strip()


def stated_values(text: str, value: str, cue: str) -> list[str]:
    """Every value that a reply gives as its answer, and any that it names later. They should all agree.

    Args:
        text: The reply, as `plain_text` leaves it.
        value: The pattern of a value.
        cue: The pattern of the words that announce an answer. Only at the reply's start, or alone in its last
            paragraph, may a value do without them.

    Returns:
        The values as they are written. There is none if the last statement is denied, doubted or worked on.
    """
    lead = rf"(?:{_PREAMBLE})?(?P<lead>{_GAP}*(?:(?:{cue}|{_FILLER}){_GAP}+){{0,12}})"
    pattern = rf"{_SENTENCE_OPENS}{lead}(?P<value>{value})(?={_CLAUSE_ENDS})"
    statements = [
        found
        for found in re.finditer(pattern, text, re.IGNORECASE)
        if not _DENIAL.search(found["lead"])
        and (re.search(rf"\b(?:{cue})(?!\w)", found["lead"], re.IGNORECASE) or _stands_alone(found))
    ]
    if not statements:
        return []
    rest = text[statements[-1].end() :]
    # A reason may well be negative: "Cedar, because it is not painted."
    if _DOUBT.search(rest) or _DENIAL.search(_REASON.sub("", rest)):
        return []
    later = re.finditer(rf"(?<!\w)(?:{value})", rest, re.IGNORECASE)
    return [found["value"] for found in statements] + [found[0] for found in later]


def _stands_alone(statement: re.Match[str]) -> bool:
    text = statement.string
    if statement.start("lead") == 0:
        return True
    before, after = text[: statement.start("value")], text[statement.end() :]
    return after.strip() in ("", ".") and bool(re.search(r"[.\d] *\n\n\s*$", before))
