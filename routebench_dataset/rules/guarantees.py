"""The guarantees of a rule set. `read_rules` refuses a file that breaks one, and `verify` reports on each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations

from routebench_dataset.errors import InputError
from routebench_dataset.rules import wording
from routebench_dataset.rules.category import (
    ASSIGNMENTS,
    BUILT_IN,
    CROSSED,
    DECOYS,
    DEFAULT,
    GROUP_SIZE,
    PROPERTIES,
    PUBLISHED,
    TABLE,
    Category,
    Property,
    RuleSet,
)
from routebench_dataset.rules.draw import (
    MAX_LOOKUP_ACCURACY,
    best_fit,
    fitting_properties,
    groups_of,
    has_every_flip,
    lookup_accuracy,
)
from routebench_dataset.rules.wording import WordFinder, words

MAX_PHRASE = 200
DISTINCT_PREFIX = 8
TWIN_PREFIXES = (25, 50, 100)
BUILT_IN_ONLY = {
    DEFAULT: ("enough_twins", "first_eight_distinct"),
    CROSSED: ("enough_twins", "groups_crossed", "groups_distinct"),
    TABLE: ("first_eight_distinct",),
    DECOYS: ("enough_twins", "first_eight_distinct"),
}
OF_RULES = ("rule_identifiable", "lookup_fails", "twins_differ")
MOST_EXPLAINED = 6
NEVER_WAIVED = ("splits_balanced",)  # no document can be written without it

# No code can judge independence in general. These are the pairs that people most often write.
EXCLUSIVE = [
    {f"is {word}" for word in group.split()}
    for group in (
        "wet dry",
        "hot cold",
        "full empty",
        "open closed",
        "old new",
        "clean dirty",
        "heavy light",
        "large small",
        "big small",
        "long short",
        "tall short",
        "thick thin",
        "wide narrow",
        "hard soft",
        "round square",
        "red orange yellow green blue purple pink brown black white grey gray",
    )
]

Faults = Iterator[tuple[Category, str]]


@dataclass(frozen=True)
class Fault:
    guarantee: str
    category: Category
    cause: str
    waived: bool
    """A published file is kept as it is, so that results on it compare with its authors'."""

    def __str__(self) -> str:
        return f"{self.category.id}: {self.cause}"


def guarantees_of(rules: RuleSet) -> list[str]:
    """The names of the guarantees that apply to `rules`."""
    extra = BUILT_IN_ONLY[rules.name] if rules.origin == BUILT_IN else ()
    skipped = {*chain(*BUILT_IN_ONLY.values()), *(OF_RULES if rules.name == TABLE else ["no_rule"])}
    return [name for name in GUARANTEES if name in extra or name not in skipped]


def find_faults(rules: RuleSet) -> list[Fault]:
    return [
        Fault(name, category, cause, waived=rules.origin == PUBLISHED and name not in NEVER_WAIVED)
        for name in guarantees_of(rules)
        for category, cause in GUARANTEES[name][1](rules)
    ]


def leaked_nouns(rules: RuleSet) -> Iterator[tuple[str, Category, str]]:
    """Each held-out noun that documents would show, with the category at fault and the cause."""
    owners = {noun: category for category in rules.categories for noun in category.eval_nouns}
    finder = WordFinder(owners)
    for category in rules.categories:
        for text in (*category.train_nouns, *category.phrases(0), *category.phrases(ASSIGNMENTS[-1])):
            for noun in finder.find(text):
                yield noun, category, f"{text!r} contains {noun!r}, a held-out noun of {owners[noun].id}"
    for noun in finder.find(_shared_wording(rules)):
        yield noun, owners[noun], f"the held-out noun {noun!r} is a queue name or a word of every document"


def check_queues(queues: Sequence[str]) -> tuple[str, str]:
    if isinstance(queues, str) or len(queues) != 2:
        raise InputError(f"Give exactly two queue names, not {queues!r}.")
    first, second = (name.strip() for name in queues)
    for name in (first, second):
        if not words(name.replace(wording.NOUN, "")) or not name.isprintable() or len(name) > MAX_PHRASE:
            raise InputError(f"{name!r} cannot name a queue. Use a word or a short phrase on one line.")
    shorter, longer = sorted((first.casefold(), second.casefold()), key=len)
    if longer.startswith(shorter):  # a model could never find the longer name the likelier
        raise InputError(f"One queue name begins with the other: {first!r}, {second!r}. Change one.")
    return first, second


def _nouns_unique(rules: RuleSet) -> Faults:
    owners: dict[str, str] = {}
    for category in rules.categories:
        for noun in (*category.train_nouns, *category.eval_nouns):
            if noun.casefold() in owners:
                yield category, f"the noun {noun!r} already belongs to {owners[noun.casefold()]}"
            owners[noun.casefold()] = category.id


def _nouns_held_out(rules: RuleSet) -> Faults:
    return ((category, cause) for _, category, cause in leaked_nouns(rules))


def _shared_wording(rules: RuleSet) -> str:
    """The words that documents hold whatever their category."""
    blank = Property("", "")
    category = replace(rules.categories[0], properties=(blank,) * PROPERTIES)
    rule = wording.fixed_rule(category, rules.queues, "")
    return " ".join([wording.title(""), wording.open_record("", ["", ""]), wording.RULE_HEADER, rule])


def _properties_independent(rules: RuleSet) -> Faults:
    for category in rules.categories:
        for item in category.properties:
            if item.positive.casefold() == item.negative.casefold():
                yield category, f"{item.positive!r} is its own negation"
        for pair in combinations(category.properties, 2):
            one, other = ({item.positive.casefold(), item.negative.casefold()} for item in pair)
            positives = {item.positive.casefold() for item in pair}
            if one & other or any(positives <= group for group in EXCLUSIVE):
                yield category, f"{pair[0].positive!r} and {pair[1].positive!r} are not independent"


def _words_neutral(rules: RuleSet) -> Faults:
    # The article in "has a lid" does not suggest a queue named "A".
    finder = WordFinder([*(name for name in rules.queues if len(name) > 1), "sent to"])
    for category in rules.categories:
        for text in (*category.train_nouns, *category.eval_nouns, *(p.positive for p in category.properties)):
            for name in finder.find(text):
                yield category, f"{text!r} contains {name!r}, which suggests a queue"
        for item in category.properties:
            # Nor does "has no lid" suggest one named "No".
            for name in sorted({*finder.find(item.negative)} - {*finder.find(f"{item.positive} no not")}):
                yield category, f"{item.negative!r} contains {name!r}, which suggests a queue"


def _splits_balanced(rules: RuleSet) -> Faults:
    for category in rules.categories:
        labels = Counter(map(category.queue, category.train_assignments))
        if sorted(category.train_assignments + category.eval_assignments) != list(ASSIGNMENTS):
            yield category, "the trained and held-out cases must list 0 to 15 once each"
        elif labels != {0: 4, 1: 4}:
            yield category, f"the trained cases split {labels[0]}/{labels[1]} between the queues, not 4/4"


def _rule_identifiable(rules: RuleSet) -> Faults:
    for category in rules.categories:
        for index in fitting_properties(category.train_assignments, category.deciding):
            if index != category.deciding:
                yield category, f"{category.properties[index].positive!r} also fits the trained cases"


def _no_rule(rules: RuleSet) -> Faults:
    for category in rules.categories:
        if (fit := best_fit(category.train_assignments, category.cedar_cases)) > MOST_EXPLAINED:
            yield category, f"one property explains {fit} of its trained cases"


def _held_out_flips(rules: RuleSet) -> Faults:
    for category in rules.categories:
        if not has_every_flip(category.eval_assignments):
            yield category, "some property has no held-out pair that differs in it alone"


def _lookup_fails(rules: RuleSet) -> Faults:
    for category in rules.categories:
        if 0 < len(set(category.train_assignments)) < len(ASSIGNMENTS):  # else `splits_balanced` reports it
            score = lookup_accuracy(category.train_assignments, category.deciding)
            if score > MAX_LOOKUP_ACCURACY:
                yield category, f"copying the nearest trained case scores {score:.2f} on the held-out ones"


def _twins_differ(rules: RuleSet) -> Faults:
    by_id = {category.id: category for category in rules.categories}
    for category in rules.categories:
        if twin := by_id.get(category.twin_id or ""):
            if set(twin.properties) != set(category.properties):
                yield category, f"its twin {twin.id} has other properties"
            elif twin.condition(0) == category.condition(0):
                yield category, f"its twin {twin.id} has the same rule"


def _enough_twins(rules: RuleSet) -> Faults:
    for count in TWIN_PREFIXES:
        prefix = rules.categories[:count]
        ids = {category.id for category in prefix}
        twins = sum(category.twin_id in ids for category in prefix)
        if len(prefix) == count and 4 * twins < count:
            yield prefix[-1], f"only {twins} of the first {count} categories are twins"


def _groups_crossed(rules: RuleSet) -> Faults:
    for group in groups_of(rules):
        if len({(member.properties, member.train_assignments) for member in group}) > 1:
            yield group[0], "its group does not share its properties and its trained cases"
        elif len({member.condition(0) for member in group}) < GROUP_SIZE:
            yield group[0], f"its group does not have {GROUP_SIZE} different rules"
        elif uneven := [case for case in ASSIGNMENTS if sum(member.queue(case) for member in group) != 2]:
            yield group[0], f"its group does not split two and two on case {uneven[0]}"


def _first_eight_distinct(rules: RuleSet) -> Faults:
    return _shared_properties(rules.categories[:DISTINCT_PREFIX])


def _groups_distinct(rules: RuleSet) -> Faults:
    return _shared_properties(rules.categories[::GROUP_SIZE])


def _shared_properties(categories: Sequence[Category]) -> Faults:
    for earlier, category in combinations(categories, 2):
        if set(earlier.properties) & set(category.properties):
            yield category, f"it shares a property with {earlier.id}"


GUARANTEES: dict[str, tuple[str, Callable[[RuleSet], Faults]]] = {
    "nouns_unique": ("each noun belongs to one category", _nouns_unique),
    "nouns_held_out": ("no held-out noun is part of a trained noun or a property", _nouns_held_out),
    "properties_independent": ("no property repeats or plainly excludes another", _properties_independent),
    "words_neutral": ("no noun or property names a queue", _words_neutral),
    "splits_balanced": ("eight cases are trained and eight held out, four of each label", _splits_balanced),
    "rule_identifiable": ("only the deciding property fits the trained cases", _rule_identifiable),
    "no_rule": ("no property explains more than six of the eight trained cases", _no_rule),
    "held_out_flips": ("each property has a held-out pair that differs in it alone", _held_out_flips),
    "lookup_fails": ("the nearest trained case scores 0.75 at most", _lookup_fails),
    "twins_differ": ("twins have the same properties and different rules", _twins_differ),
    "enough_twins": ("a quarter of the first 25, 50 and 100 categories are twins", _enough_twins),
    "first_eight_distinct": ("the first eight categories share no property", _first_eight_distinct),
    "groups_crossed": ("each four share properties and cases, and split two and two on all", _groups_crossed),
    "groups_distinct": ("no two groups share a property", _groups_distinct),
}
"""By name: its description, and a function that finds what breaks it."""
