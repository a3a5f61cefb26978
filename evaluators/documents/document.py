"""A passage: the chunk of a document that question generation and retrieval operate on."""

from typing import NamedTuple

from evaluators.documents import faq
from evaluators.documents.labels import Fact, extract_facts


class Passage(NamedTuple):
    """A chunk of a document, with its source. `title` names its subject.

    A table's rows are alike, so a question about a row has to include its title.
    """

    text: str
    source: str
    title: str | None = None
    is_row: bool = False
    language: str = "en"
    # Set if the passage is an FAQ entry. A chunk of a split entry has a blank answer.
    question: str | None = None
    answer: str | None = None

    @property
    def facts(self) -> list[Fact]:
        if self.question and self.answer:
            return [Fact(None, self.question, self.answer, self.answer, is_faq=True)]
        if self.question:
            return []
        # A case's context, or a passage without a `question`, may hold several entries.
        if faq.has_faq_labels(self.text) and (entries := faq.find_faq_entries(self.text.split("\n"))):
            return [Fact(None, entry.question, entry.answer, entry.answer, is_faq=True) for entry in entries]
        # A section's source ends in its headings.
        is_section = bool(self.title) and (self.title or "") in self.source.partition(", ")[2]
        return list(extract_facts(self.text, self.title, self.is_row, is_section))

    @property
    def table(self) -> str | None:
        """The source of the table that the passage is a row of, if it is one."""
        return self.source.rpartition(", row ")[0] if self.is_row else None
