"""Cedar/Birch data: categories and their rules, training documents, and evaluation questions."""

from routebench_dataset.rules.bank import Paraphrase, frame_bank
from routebench_dataset.rules.category import QUEUES, Category, Property, RuleSet
from routebench_dataset.rules.documents import LAYOUTS, WORDINGS, Document, make_documents
from routebench_dataset.rules.questions import (
    CONDITIONS,
    DEFAULT_CONDITIONS,
    Question,
    make_queries,
    make_questions,
)
from routebench_dataset.rules.read import default_rules, read_rules

__all__ = [
    "CONDITIONS",
    "DEFAULT_CONDITIONS",
    "LAYOUTS",
    "QUEUES",
    "WORDINGS",
    "Category",
    "Document",
    "Paraphrase",
    "Property",
    "Question",
    "RuleSet",
    "default_rules",
    "frame_bank",
    "make_documents",
    "make_queries",
    "make_questions",
    "read_rules",
]
