import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.tasks.tagging.reader import TaggedSentenceReader
from tests.data.samples import format_csv, format_jsonl, format_parquet

WORDS = ["Ada", "B.", "King", "Bo", "in", "Oslo"]
ENTITIES = [("Ada B. King", "PER"), ("Bo", "PER"), ("Oslo", "LOC")]
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
TAG_INDICES = [1, 2, 2, 1, 0, 3]
CONLLU = (
    "# text = Don't #tag\n"
    "1-2\tDon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "1\tDo\tdo\tAUX\tVB\t_\t3\taux\t_\t_\n"
    "2\tn't\tnot\tPART\tRB\t_\t3\tadvmod\t_\t_\n"
    "2.1\tgo\tgo\tVERB\tVB\t_\t_\t_\t_\t_\n"
    "3\t#tag\t#tag\tPART\tNN\t_\t0\troot\t_\t_\n\n"
)


def read_entities(path, **fields):
    sentences = TaggedSentenceReader(DataConfig(**fields)).read(path)
    return [(s.text[start:end], label) for s in sentences for start, end, label in s.entities]


@pytest.mark.parametrize(
    "tags",
    [
        "B-PER I-PER I-PER B-PER O B-LOC",
        "I-PER I-PER I-PER B-PER O I-LOC",
        "B-PER I-PER E-PER S-PER O S-LOC",
        "B-PER I-PER L-PER U-PER O U-LOC",
        "B-PER M-PER E-PER S-PER O S-LOC",
        "b_PER i_PER i_PER b_PER o b_LOC",
    ],
)
def test_reader_decodes_tagging_scheme(tags, write_file):
    rows = zip(WORDS, tags.split(), strict=True)
    content = "-DOCSTART- -X- O\r\n\r\n" + "".join(f"{word} NN {tag}\r\n" for word, tag in rows)
    assert read_entities(write_file("a.bmes", content)) == ENTITIES


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Ada PER\nKing PER\nsings O\n", [("Ada King", "PER")]),
        ("Ada B\nKing I\nsings O\n", [("Ada King", "ENTITY")]),
        ("big ADJ\nred ADJ\n# SYM\n", [("big", "ADJ"), ("red", "ADJ"), ("#", "SYM")]),
        ("word\ttag\nbig\tADJ\nred\tADJ\n", [("big", "ADJ"), ("red", "ADJ")]),
    ],
)
def test_reader_decodes_tags_without_prefix_or_type(content, expected, write_file):
    assert read_entities(write_file("a.txt", content)) == expected


@pytest.mark.parametrize(
    ("label_column", "tags"), [(None, "AUX PART PART"), ("xpos", "VB RB NN"), (4, "VB RB NN")]
)
def test_reader_gives_each_conllu_word_its_tag(label_column, tags, write_file):
    entities = read_entities(write_file("a.conllu.gz", CONLLU), label_column=label_column)
    assert entities == list(zip(["Do", "n't", "#tag"], tags.split(), strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", format_jsonl([{"tokens": WORDS, "ner_tags": TAG_INDICES}])),
        ("a.parquet", format_parquet([{"tokens": WORDS, "ner_tags": TAG_INDICES}])),
        ("a.csv", format_csv([(WORDS, TAG_INDICES)], ("tokens", "ner_tags"))),
        ("a.conll", "".join(map("{} {}\n".format, WORDS, TAG_INDICES))),
    ],
    ids=lambda value: str(value)[:9],
)
def test_labels_field_names_integer_tags(name, content, write_file):
    assert read_entities(write_file(name, content), labels=TAG_NAMES) == ENTITIES


@pytest.mark.parametrize(
    "spans",
    [
        {"label": [[7, 11, "LOC"], [0, 4, "PER"]]},
        {"entities": [{"start_offset": 0, "end_offset": 3, "label": "PER"}, [7, 11, "LOC"]]},
        {
            "spans": [
                {"start": 0, "end": 3, "label": "PER"},
                {"start": 6, "end": 11, "label": "LOC"},
            ]
        },
    ],
)
def test_reader_reads_character_spans(spans, write_file):
    path = write_file("a.jsonl", format_jsonl([{"text": "Ada in Oslo", **spans}]))
    assert read_entities(path) == [("Ada", "PER"), ("Oslo", "LOC")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"tokens": ["a"], "ner_tags": [1]}', "integers; .*`labels`"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', "2 words but 1 tags"),
        ("a.jsonl", '{"text": "a b", "label": [[0, 9, "X"]]}', "outside its text"),
        ("a.jsonl", '{"text": "a b", "label": [[0, 3, "X"], [2, 3, "Y"]]}', "overlap"),
        ("a.conll", "a B-X\nb PER\n", "line 2: 'PER' is not a tag"),
        ("a.conll", "a NOUN\nb NaN\n", "line 2: .*missing value"),
        ("a.conll", "a B-LOC\nb B-LOC\n\nc B-loc\n", "line 4: .*another spelling of .LOC"),
        ("a.conll", "a O\nb\n\nc O\n", "line 2: expected a word and its tag"),
        ("a.conll", "".join(f"{i}\tw\tO\n" for i in range(1, 7)), "numbers the words"),
        ("a.csv", "text,label\na b,good\n", "'label' is not a list"),
    ],
)
def test_reader_error_names_cause(name, content, message, write_file):
    with pytest.raises(InputError, match=message):
        read_entities(write_file(name, content))


def test_reader_reports_entity_type_unknown_to_model(write_file):
    with pytest.raises(InputError, match="unknown entity type 'ORG'"):
        TaggedSentenceReader().read(write_file("a.conll", "a B-ORG\n"), None, TAG_NAMES)
