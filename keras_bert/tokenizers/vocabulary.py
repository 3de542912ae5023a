"""Learns a WordPiece vocabulary from the words that `Tokenizer` would split a corpus into."""

import collections
from collections.abc import Iterable

import tensorflow as tf
from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

from keras_bert.checkpoints.tokenizer_classes import BERT_TOKENS
from keras_bert.checkpoints.tokenizer_definition import MAX_WORD_LENGTH
from keras_bert.tokenizers import characters, normalizer_model
from keras_bert.tokenizers.normalizers import TableNormalizer
from keras_bert.tokenizers.pre_tokenizer import PreTokenizer
from keras_bert.tokenizers.wordpiece import Tokenizer
from keras_bert.utils.errors import InputError

# Above this many distinct words the less frequent half is discarded, which bounds memory.
_MAX_DISTINCT_WORDS = 2_000_000
# The learner sees this many words per token of the vocabulary; rarer words only slow it down.
_WORDS_PER_TOKEN = 20
_MIN_WORD_COUNT = 2

WordCounts = collections.Counter[str]


def count_words(
    batches: Iterable[list[str]],
    lower_case: bool = True,
    strip_accents: bool | None = None,
    split_ideographs: bool = True,
) -> WordCounts:
    """Counts the normalized words in `batches` of texts. The other arguments are `Tokenizer`'s."""
    strip_accents = lower_case if strip_accents is None else strip_accents
    table = characters.compose_tables(
        characters.create_normalization_table(lower_case, strip_accents, split_ideographs),
        characters.create_punctuation_table(),
    )
    normalizer = TableNormalizer(normalizer_model.compile_table(table))
    pre_tokenizer, counts = PreTokenizer(), WordCounts()
    for texts in batches:
        words = pre_tokenizer.split_words(normalizer.normalize(tf.constant(texts, tf.string)))
        unique, _, frequencies = tf.unique_with_counts(words.values)
        keys = map(bytes.decode, unique.numpy())
        counts.update(dict(zip(keys, frequencies.numpy().tolist(), strict=True)))
        if len(counts) > _MAX_DISTINCT_WORDS:
            counts = WordCounts(dict(counts.most_common(_MAX_DISTINCT_WORDS // 2)))
    if not counts:
        raise InputError("The corpus contains no text.")
    return counts


def learn_vocabulary(counts: WordCounts, vocab_size: int) -> list[str]:
    """Returns `vocab_size` tokens for the word `counts`, or fewer if the corpus is too small."""
    character_counts = collections.Counter[str]()
    for word, count in counts.items():
        for character in word:
            character_counts[character] += count
    # Each character takes two tokens, and a word with any other character becomes [UNK].
    alphabet = {character for character, _ in character_counts.most_common(vocab_size // 4)}
    required = [*BERT_TOKENS.values(), *sorted(alphabet), *(f"##{c}" for c in sorted(alphabet))]
    words = [
        (word, count)
        for word, count in counts.most_common(_WORDS_PER_TOKEN * vocab_size)
        if len(word) <= MAX_WORD_LENGTH and alphabet.issuperset(word)
    ]
    params = learner.Params(
        upper_thresh=None,
        lower_thresh=None,
        num_iterations=4,
        max_input_tokens=-1,
        max_token_length=MAX_WORD_LENGTH,
        max_unique_chars=len(alphabet),
        vocab_size=vocab_size,
        slack_ratio=0,
        include_joiner_token=False,
        joiner="##",
        reserved_tokens=[],
    )

    def learn_tokens(threshold: int) -> list[str]:
        learned = learner.learn_with_thresh(words, threshold, params) if words else []
        return list(dict.fromkeys([*required, *learned]))

    # The learner's own search accepts an approximate size. This bisection finds the highest count
    # threshold that yields at least `vocab_size` tokens; the least frequent are then dropped.
    low, tokens = _MIN_WORD_COUNT, None
    high = max(counts.total() // vocab_size, low) + 1
    while high - low > max(1, low // 10):
        middle = max(round((low * high) ** 0.5), low + 1)
        if len(candidates := learn_tokens(middle)) >= vocab_size:
            low, tokens = middle, candidates
        else:
            high = middle
    return (tokens or learn_tokens(low))[:vocab_size]


def extend_vocabulary(tokenizer: Tokenizer, counts: WordCounts, token_count: int) -> list[str]:
    """Returns `tokenizer.vocabulary` and the `token_count` words that save the most tokens."""
    words = [w for w, n in counts.items() if n >= _MIN_WORD_COUNT and len(w) <= MAX_WORD_LENGTH]
    encodings = tokenizer.encode(tf.constant(words, tf.string)).to_list()
    savings = WordCounts(
        {
            word: counts[word] * (1 if ids == [tokenizer.unk_id] else len(ids) - 1)
            for word, ids in zip(words, encodings, strict=True)
        }
    )
    return [*tokenizer.vocabulary, *(word for word, _ in (+savings).most_common(token_count))]
