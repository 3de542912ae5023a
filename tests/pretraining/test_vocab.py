"""The `vocab` command."""

import pytest

from keras_bert import InputError, Tokenizer
from tests import tiny


@pytest.fixture
def learn_vocabulary(run, corpus_file, tmp_path):
    def run_vocab(**flags):
        run("vocab", input_file=corpus_file, output_file=tmp_path / "vocab.txt", **flags)
        return Tokenizer.from_vocab_file(tmp_path / "vocab.txt")

    return run_vocab


def test_learned_vocabulary_covers_corpus(learn_vocabulary, corpus_file):
    tokenizer = learn_vocabulary(vocab_size=110)
    assert len(set(tokenizer.vocabulary)) == len(tokenizer.vocabulary) <= 110
    assert tokenizer.unk_id not in tokenizer.encode([corpus_file.read_text()]).values
    assert tokenizer.encode(["London kettle"]).row_lengths() == [2]


def test_vocab_refuses_existing_file(learn_vocabulary, tmp_path):
    (tmp_path / "vocab.txt").write_text("user's content")
    with pytest.raises(InputError, match="--overwrite"):
        learn_vocabulary()


def test_vocab_appends_words_to_model_vocabulary(learn_vocabulary, get_model_directory):
    tokens = learn_vocabulary(model=get_model_directory("embed")).vocabulary
    assert tokens[:-2] == tiny.VOCABULARY
    assert set(tokens[-2:]) == {"filming", "redly"}


@pytest.mark.parametrize("flag", ["input_file", "vocab_file", "model"])
def test_vocab_never_overwrites_its_input(run, corpus_file, get_task, tmp_path, flag):
    get_task("embed").save_pretrained(tmp_path)
    path = tmp_path / "vocab.txt"
    flags = {"input_file": corpus_file, flag: tmp_path if flag == "model" else path}
    with pytest.raises(InputError, match="also an input"):
        run("vocab", output_file=path, overwrite=True, **flags)
    assert path.read_text().splitlines() == tiny.VOCABULARY
