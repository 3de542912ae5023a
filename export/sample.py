"""The texts on which an export is compared with its model."""

from __future__ import annotations

import functools
import itertools
import random
import string
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from keras_bert.inference.model_metadata import encode_text_batch
from keras_bert.utils.errors import InputError

MAX_SAMPLE_COUNT = 256
_PAIR_COUNT = 128
_MAX_TEXT_BYTES = 600

# A sample has texts, pairs of texts, or both.
SampleRows = Iterable[str | tuple[str, str]]

SAMPLE_TEXTS = (
    "The parcel arrived two days late, and the box had been opened.",
    "I loved every minute of it, even the slow opening scenes.",
    "How do I reset the password on a shared account?",
    "Shares of the mining group fell 4.2% on Tuesday after it cut its forecast for copper.",
    "not worth the money, the handle came off within a week",
    "Marie Curie moved from Warsaw to Paris in 1891 to study physics.",
    "Patients who took the drug for six months had lower blood pressure than the control group.",
    "Thanks! That fixed it :) see you at the meeting on Friday",
    "The tenant shall give thirty days' notice in writing before leaving the premises.",
    "Bring the stock to the boil, stir in the rice, and leave it covered for twelve minutes.",
    "Which river flows through both Vienna and Budapest?",
    "The home side scored twice in the last ten minutes, but it was not enough to stay in the cup.",
    "After the update the service fails to start and the log shows a timeout on port 8080.",
    "A dull, overlong film that wastes a fine cast on a story nobody could care about.",
    "Glaciers carve wide valleys as they move. When the ice melts, the rock that it carried is "
    "left behind in ridges, and lakes often form between them.",
    "Der Zug nach München hat heute etwa zwanzig Minuten Verspätung.",
)

# The values of each template field, separated by `|`.
_FIELD_VALUES = {
    "person": "Ana Ruiz|Tom Baker|Priya Nair|Li Wei|Omar Haddad|Grace Okafor|Erik Lund|Sofia Rossi",
    "city": "Lisbon|Nairobi|Toronto|Osaka|Chicago|Hamburg|Lima|Mumbai|Sydney|Cairo",
    "company": "Siemens|Toyota|the World Bank|Reuters|Airbus|the Red Cross|Nokia|Oxford University",
    "year": "1987|1994|2003|2011|2016|2021",
    "number": "three|seven|twelve|18|45|260",
    "work": "film|novel|album|sequel|comedy|documentary|thriller|play",
    "aspect": "the plot|the acting|the ending|the dialogue|its music|the pacing|the humour",
    "product": "laptop|kettle|jacket|phone|printer|mattress|camera|bicycle",
    "opinion": "wonderful|tedious|clever|clumsy|moving|forgettable|charming|awful|solid|uneven|"
    "delightful|disappointing|ordinary|gripping|shallow|beautiful",
    "degree": "rather|truly|not very|surprisingly|mostly|never|a little too|almost",
    "account": "card|subscription|booking|order|invoice|password|transfer|delivery address",
    "action": "cancel|change|track|renew|confirm|recover",
    "illness": "asthma|diabetes|influenza|migraine|breast cancer|malaria",
    "emotion": "angry|grateful|worried|thrilled|sad|confused|proud|bored",
}
_TEXT_TEMPLATES = (
    "a {degree} {opinion} {work}",
    "{aspect} is {opinion} , but the {work} as a whole feels {degree} {opinion} .",
    "What a {opinion} {work}! I found {aspect} {degree} {opinion}.",
    "The {work} by {person} is {opinion}, and {aspect} left me {emotion}.",
    "it 's {degree} {opinion} , even if {aspect} is {opinion}",
    "I bought this {product} {number} days ago and it is {degree} {opinion}.",
    "How can I {action} my {account}?",
    "I'm so {emotion}, nobody will help me {action} the {account} for my {product}",
    "{person} of {company} met {person} in {city} on Monday to discuss {number} new projects.",
    "{company} cut {number} jobs in {city} in {year}, after sales of its {product} fell by 8%.",
    "In a {year} trial in {city}, {number} patients with {illness} were given a lower dose.",
    "{city} beat {city} 3-1, and coach {person} said that the defence was {opinion}.",
)
# A question, and a statement that answers it.
_PAIR_TEMPLATES = (
    ("Where was {person} born?", "{person} was born in {city} in {year}."),
    ("When did {person} join {company}?", "{person} has worked for {company} since {year}."),
    ("Who wrote the {work}?", "The {opinion} {work} was written in {city} by {person}."),
    ("how many people in {city} have {illness}", "{city} has {number} known cases of {illness}."),
    ("How do I {action} my {account}?", "To {action} your {account}, call our office in {city}."),
    ("The {product} is {opinion}.", "Most buyers call this {product} {degree} {opinion}."),
)


class Sample(NamedTuple):
    """The rows on which records are compared: the user's first, then built-in ones.

    Attributes:
        cosine_texts: The user's texts, or else `SAMPLE_TEXTS`.
        texts: The rows for a signature with one text input.
        pairs: The rows for a signature with several.
    """

    cosine_texts: list[str]
    texts: list[str]
    pairs: list[tuple[str, str]]

    def create_long_texts(self, word_count: int) -> list[str]:
        """Returns two different texts of `word_count` words, joined from `texts`."""
        words = itertools.cycle(" ".join(self.texts).split(" "))
        return [" ".join(itertools.islice(words, word_count)) for _ in range(2)]


def create_sample(rows: SampleRows | None) -> Sample:
    """Returns the first `MAX_SAMPLE_COUNT` non-blank `rows`, truncated, plus built-in rows."""
    if isinstance(rows, str | bytes):
        raise InputError("`sample` must be a list of strings: put the string in a list.")
    normalized_rows = _normalize_rows(() if rows is None else rows)
    user_rows = list(itertools.islice(normalized_rows, MAX_SAMPLE_COUNT))
    if rows is not None and not user_rows:
        raise InputError("The `sample` on which the export is compared with the model has no text.")
    user_texts = [text for row in user_rows for text in row][:MAX_SAMPLE_COUNT]
    user_pairs = [(row[0], row[1]) for row in user_rows if len(row) == 2]
    texts, pairs = _generate_built_in_rows()
    return Sample(
        user_texts or list(SAMPLE_TEXTS),
        list(dict.fromkeys([*user_texts, *texts]))[:MAX_SAMPLE_COUNT],
        list(dict.fromkeys([*user_pairs, *pairs]))[: max(_PAIR_COUNT, len(user_pairs))],
    )


def _normalize_rows(rows: SampleRows) -> Iterator[list[str]]:
    """Yields the truncated non-blank texts of each of `rows` that has any."""
    for index, row in enumerate(rows.numpy() if hasattr(rows, "numpy") else rows):
        values: list[Any] = list(row) if isinstance(row, tuple | list) and len(row) == 2 else [row]
        encoded = encode_text_batch(values, f"sample[{index}]")
        if texts := [x[:_MAX_TEXT_BYTES].decode(errors="ignore") for x in encoded if x.strip()]:
            yield texts


@functools.cache
def _generate_built_in_rows() -> tuple[list[str], list[tuple[str, str]]]:
    """Returns distinct texts, and pairs of which two thirds are related."""
    generator = random.Random(0)

    def draw_value(field: str) -> str:
        return generator.choice(_FIELD_VALUES[field].split("|"))

    def generate_text() -> str:
        tokens = string.Formatter().parse(generator.choice(_TEXT_TEMPLATES))
        return "".join(text + (draw_value(field) if field else "") for text, field, _, _ in tokens)

    def generate_fact() -> list[str]:
        values = {field: draw_value(field) for field in _FIELD_VALUES}
        return [template.format(**values) for template in generator.choice(_PAIR_TEMPLATES)]

    texts = dict.fromkeys(SAMPLE_TEXTS)
    while len(texts) < MAX_SAMPLE_COUNT:
        sentence_count = 3 if len(texts) % 16 == 0 else 1
        texts[" ".join(generate_text() for _ in range(sentence_count))] = None
    pairs: dict[tuple[str, str], None] = {}
    while len(pairs) < _PAIR_COUNT:
        question, statement = generate_fact()
        sentences = [statement if len(pairs) % 3 else generate_fact()[1]]
        if len(pairs) % 2:
            sentences.insert(generator.randrange(2), generate_fact()[1])
        pairs[question, " ".join(sentences)] = None
    return list(texts), list(pairs)
