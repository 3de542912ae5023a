import pytest

from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.data.examples import ChoiceExample
from keras_bert.tasks.multiple_choice.reader import ChoiceReader
from tests.data.samples import format_jsonl

EXPECTED = [ChoiceExample("Rain?", ("wet", "dry", "hot"), 0), ChoiceExample("Sun?", ("a", "b"), 1)]


def read_choices(path, **fields):
    return ChoiceReader(DataConfig(**fields)).read(path)


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        ("text,choice1,choice2,choice3,label\nRain?,wet,dry,hot,0\nSun?,a,b,,1\n", {}),
        ("question,B,A,C,answer\nRain?,dry,wet,hot,A\nSun?,b,a,,B\n", {}),
        ("text,option 1,option 2,option 3,answer\nRain?,wet,dry,hot,1\nSun?,a,b,,2\n", {}),
        ("text,x,y,z,label\nRain?,wet,dry,hot,wet\nSun?,a,b,,b\n", {"choice_columns": "x,y,3"}),
        (
            format_jsonl(
                [
                    {"question": "Rain?", "choices": ["wet", "dry", "hot"], "label": 0},
                    {"question": "Sun?", "choices": {"text": ["a", "b"]}, "label": 1},
                ]
            ),
            {},
        ),
    ],
)
def test_choice_reader_reads_layout(content, fields, write_file):
    assert read_choices(write_file("a.txt", content), **fields) == EXPECTED


def test_choice_reader_prefixes_swag_endings(write_file):
    path = write_file(
        "a.csv", ",sent1,sent2,ending0,ending1,label\n0,It rains.,She,runs.,naps.,0\n"
    )
    assert read_choices(path) == [ChoiceExample("It rains.", ("She runs.", "She naps."), 0)]


@pytest.mark.parametrize(("question", "word"), [("cause", "because"), ("effect", "so")])
def test_choice_reader_converts_copa_question(question, word, write_file):
    record = {"premise": "P.", "choice1": "He ran.", "choice2": "I sat.", "question": question}
    [example] = read_choices(write_file("a.jsonl", format_jsonl([record | {"label": 1}])))
    assert example.choices == (f"{word} he ran.", f"{word} I sat.")


def test_choice_reader_prefers_index_to_numeric_choice(write_file):
    path = write_file("a.csv", "text,choice1,choice2,label\na,1,2,1\nb,7,1,1\nc,5,6,0\n")
    assert [example.label for example in read_choices(path)] == [1, 1, 0]


@pytest.mark.parametrize(
    ("row", "message"),
    [("b,x,y,2", "line 3: the label '2'"), ("b,x,,0", "line 3: .*fewer than two choices")],
)
def test_choice_reader_reports_invalid_row(row, message, write_file):
    with pytest.raises(InputError, match=message):
        read_choices(write_file("a.csv", f"text,choice1,choice2,label\na,x,y,0\n{row}\n"))


def test_choice_reader_reads_plain_text_inputs(write_file):
    examples = ChoiceReader().read_unlabeled(write_file("a.txt", "a ||| b ||| c\n"))
    assert examples == [ChoiceExample("a", ("b", "c"))]


@pytest.mark.parametrize(
    ("choices", "label"),
    [
        ({"text": ["x", "y", "z"], "label": ["1", "2", "3"]}, "2"),
        ({"text": ["x", "y", "z"], "label": ["C", "A", "B"]}, "A"),
        ([{"label": "B", "text": "x"}, {"label": "A", "text": "y"}], "A"),
        ([{"id": 7, "text": "x"}, {"id": 0, "text": "y"}], 0),
        ({"B": "x", "D": "y"}, "D"),
    ],
)
def test_choice_reader_looks_up_key_of_choice(choices, label, write_file):
    record = {"question": "q", "choices": choices, "answerKey": label}
    [example] = read_choices(write_file("a.jsonl", format_jsonl([record])))
    assert example.choices[example.label] == "y"


def test_choice_reader_looks_up_letter_of_column(write_file):
    path = write_file("a.csv", "text,A,B,D,answer\nq,x,y,z,B\nr,x,y,z,d\n")
    examples = read_choices(path, choice_columns="B,D,A")
    assert [example.choices[example.label] for example in examples] == ["y", "z"]


def test_choice_reader_refuses_label_that_is_no_key(write_file):
    record = {"text": "q", "choices": {"text": ["x", "y"], "label": ["F", "G"]}, "label": "A"}
    with pytest.raises(InputError, match="the label 'A'"):
        read_choices(write_file("a.jsonl", format_jsonl([record])))


def test_choice_reader_refuses_ambiguous_first_index(write_file):
    path = write_file("a.csv", "text,option1,option2,option3,label\nq,x,y,z,1\nr,x,y,z,2\n")
    with pytest.raises(InputError, match="`first_label_index=1`"):
        read_choices(path)
    assert [example.label for example in read_choices(path, first_label_index=1)] == [0, 1]


def test_choice_reader_counts_evaluation_file_as_training_file(write_file):
    reader = ChoiceReader()
    reader.read(write_file("train.csv", "text,A,B,label\nq,x,y,1\nr,x,y,2\n"))
    assert reader.read(write_file("eval.csv", "text,A,B,label\nq,x,y,1\n"))[0].label == 0
