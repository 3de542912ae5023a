import random

import pytest

from keras_bert import Tokenizer
from tests import tiny


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    """Forty documents, with one sentence on each line."""
    generator, words = random.Random(0), [word for word in tiny.WORDS if word.isalpha()]

    def create_sentence():
        chosen = generator.choices([*words, "filming", "redly"], k=generator.randint(2, 9))
        return " ".join(chosen).capitalize() + ".\n"

    documents = (
        "".join(create_sentence() for _ in range(generator.randint(1, 12))) for _ in range(40)
    )
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(documents))
    return path


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer(tiny.VOCABULARY)
