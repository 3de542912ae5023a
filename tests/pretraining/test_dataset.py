"""Rows of a corpus whose token ids are consecutive, so that each id reveals its corpus offset."""

import types

import numpy as np
import pytest

from keras_bert.data.pretraining import dataset as dataset_module
from keras_bert.data.pretraining.config import SENTENCE_TASKS, PretrainingDataConfig
from keras_bert.data.pretraining.loading import create_dataset
from keras_bert.data.pretraining.prepared_corpus import Shard

CLS_ID, SEP_ID, MASK_ID, PAD_ID, FIRST_ID = range(5)
VOCABULARY_SIZE = 70_000
TOKENIZER = types.SimpleNamespace(
    vocabulary=range(VOCABULARY_SIZE),
    continues_word=np.random.default_rng(0).random(VOCABULARY_SIZE) < 0.4,
    cls_id=CLS_ID,
    sep_id=SEP_ID,
    mask_id=MASK_ID,
    pad_id=PAD_ID,
)


@pytest.fixture(autouse=True)
def _use_small_blocks(monkeypatch):
    monkeypatch.setattr(dataset_module, "_BLOCK_TOKENS", 2**13)


def create_shard(sentence_count=600, sentences_per_document=10, max_sentence_length=20):
    lengths = np.random.default_rng(0).integers(1, max_sentence_length + 1, sentence_count)
    starts = np.cumsum([0, *lengths])
    document_starts = np.union1d(starts[::sentences_per_document], starts[-1:])
    return Shard(np.arange(starts[-1]) + FIRST_ID, starts, document_starts)


def create_rows(shard=None, row_count=400, max_seq_length=64, **settings):
    settings.setdefault("sentence_task", "next_sentence")
    config = PretrainingDataConfig(max_seq_length, **settings)
    return create_dataset([shard or create_shard()], TOKENIZER, config, 1).get_rows(0, row_count)


def unmask(rows):
    """Returns the original token ids, and whether each was selected for prediction."""
    ids, is_selected = rows["input_word_ids"].copy(), np.zeros(rows["input_mask"].shape, bool)
    row_indices, slots = np.nonzero(rows["masked_lm_weights"])
    indices = row_indices, rows["masked_lm_positions"][row_indices, slots]
    ids[indices], is_selected[indices] = rows["masked_lm_ids"][row_indices, slots], True
    return ids, is_selected


def list_pairs(rows):
    """Yields the corpus offsets of each example's two segments, and its label."""
    ids, _ = unmask(rows)
    for row, slot in np.argwhere(rows["next_sentence_weights"]):
        is_text = (rows["input_mask"][row] == slot + 1) & (ids[row] >= FIRST_ID)
        first, second = (ids[row, is_text & (rows["input_type_ids"][row] == i)] for i in (0, 1))
        yield first - FIRST_ID, second - FIRST_ID, rows["next_sentence_labels"][row, slot]


@pytest.mark.parametrize("max_seq_length", [8, 64])
@pytest.mark.parametrize("sentence_task", SENTENCE_TASKS)
def test_rows_have_bert_layout(sentence_task, max_seq_length):
    rows = create_rows(row_count=150, max_seq_length=max_seq_length, sentence_task=sentence_task)
    ids, _ = unmask(rows)
    assert (ids[rows["input_mask"] == 0] == PAD_ID).all()
    for row in range(len(ids)):
        for number in range(1, rows["input_mask"][row].max() + 1):
            positions = np.flatnonzero(rows["input_mask"][row] == number)
            stops = np.flatnonzero(ids[row, positions] == SEP_ID) + 1
            segments = np.split(ids[row, positions], stops)[:-1]
            assert len(segments) == (1 if sentence_task == "none" else 2)
            assert segments[0][0] == CLS_ID
            for text in (segments[0][1:-1], *(segment[:-1] for segment in segments[1:])):
                assert text[0] >= FIRST_ID and (np.diff(text) == 1).all()
            expected_types = np.repeat(range(len(segments)), list(map(len, segments)))
            assert rows["input_type_ids"][row, positions].tolist() == expected_types.tolist()
            assert (rows["position_ids"][row, positions] == positions - positions[0]).all()
            if sentence_task != "none":
                assert rows["next_sentence_positions"][row, number - 1] == positions[0]


@pytest.mark.parametrize("sentence_task", SENTENCE_TASKS)
def test_rows_have_little_padding(sentence_task):
    rows = create_rows(max_seq_length=128, sentence_task=sentence_task)
    assert (rows["input_mask"] > 0).mean() >= 0.98


@pytest.mark.parametrize("thread_count", [1, 3])
def test_rows_depend_only_on_seed_and_index(thread_count):
    expected = create_rows(row_count=700)
    config = PretrainingDataConfig(64, "next_sentence")
    dataset = create_dataset([create_shard()], TOKENIZER, config, 1, thread_count)
    for start, count in [(650, 50), (3, 1), (120, 300), (420, 8)]:
        expected_rows = {name: x[start : start + count] for name, x in expected.items()}
        np.testing.assert_equal(dataset.get_rows(start, count), expected_rows)


def test_rows_differ_between_seeds():
    config = PretrainingDataConfig(64, "next_sentence")
    rows = create_dataset([create_shard()], TOKENIZER, config, seed=2).get_rows(0, 400)
    assert (rows["input_word_ids"] != create_rows()["input_word_ids"]).any(axis=1).all()


def test_epoch_covers_corpus_in_new_order():
    shard = create_shard(max_sentence_length=4)
    epoch_length = -(-len(shard.ids) // 62)
    ids, _ = unmask(create_rows(shard, 2 * epoch_length, sentence_task="none", short_seq_prob=0))
    assert np.isin(shard.ids, ids[:epoch_length]).mean() > 0.85
    assert (ids[:epoch_length, 1] != ids[epoch_length:, 1]).mean() > 0.9


def test_long_sentences_are_seen_to_their_end():
    shard = create_shard(sentence_count=5, max_sentence_length=1000)
    ids, _ = unmask(create_rows(shard, sentence_task="none"))
    assert np.isin(shard.ids, ids).mean() > 0.99


def test_next_sentence_label_tells_whether_document_changes():
    shard = create_shard()
    pairs = list(list_pairs(create_rows(shard)))
    for first, second, label in pairs:
        documents = shard.document_starts.searchsorted([first[0], second[0]], "right")
        assert label == (documents[0] != documents[1])
        assert label or first[-1] < second[0]
    assert 0.5 < np.mean([label for *_, label in pairs]) < 0.75


def test_sentence_order_label_tells_whether_segments_are_swapped():
    shard, labels = create_shard(), []
    for first, second, label in list_pairs(create_rows(shard, sentence_task="sentence_order")):
        if len(set(shard.document_starts.searchsorted([first[0], second[0]], "right"))) == 1:
            assert label == (second[0] < first[0])
            labels.append(label)
    assert np.mean(labels) == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("sentence_count", [1, 2, 8, 100])
def test_random_segment_of_single_document_is_never_true_continuation(sentence_count):
    shard = create_shard(sentence_count, sentences_per_document=1000, max_sentence_length=6)
    for first, second, label in list_pairs(create_rows(shard)):
        continuation = shard.sentence_starts[shard.sentence_starts.searchsorted(first[-1], "right")]
        assert not (label and continuation in second)


def test_single_document_logs_warning(caplog):
    create_rows(create_shard(sentences_per_document=1000))
    assert "Separate documents with blank lines" in caplog.text


@pytest.mark.parametrize(("probability", "expected"), [(0, False), (1, True)])
def test_short_seq_prob_shortens_examples(probability, expected):
    shard = create_shard(sentences_per_document=1000, max_sentence_length=2)
    rows = create_rows(shard, sentence_task="none", short_seq_prob=probability)
    assert ((rows["input_mask"] == 1).sum(axis=1).mean() < 45) == expected


@pytest.mark.parametrize(("rate", "limit"), [(0.15, None), (0.4, None), (0.4, 5), (1.0, None)])
def test_mask_count_follows_rate_and_limit(rate, limit):
    rows = create_rows(masked_lm_prob=rate, max_predictions_per_seq=limit)
    ids, is_selected = unmask(rows)
    assert (ids[is_selected] >= FIRST_ID).all()
    expected = np.rint(rate * (ids >= FIRST_ID).sum(axis=1)).clip(1, limit)
    np.testing.assert_array_equal(is_selected.sum(axis=1), expected)


@pytest.mark.parametrize("whole_words", [False, True])
def test_masks_replace_80_10_10(whole_words):
    rows = create_rows(do_whole_word_mask=whole_words)
    ids, is_selected = unmask(rows)
    inputs = rows["input_word_ids"][is_selected]
    assert np.mean(inputs == MASK_ID) == pytest.approx(0.8, abs=0.02)
    assert np.mean(inputs == ids[is_selected]) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("whole_words", [False, True])
def test_masks_are_uniform_over_positions(whole_words):
    ids, is_selected = unmask(create_rows(row_count=2000, do_whole_word_mask=whole_words))
    rates = is_selected.sum(axis=0)[1:60] / (ids >= FIRST_ID).sum(axis=0)[1:60]
    np.testing.assert_allclose(rates, 0.15, atol=0.035)


def test_whole_word_mask_selects_all_pieces_or_none():
    ids, is_selected = unmask(create_rows(do_whole_word_mask=True))
    is_text = ids >= FIRST_ID
    continues = (TOKENIZER.continues_word[ids] & is_text)[:, 1:] & is_text[:, :-1]
    assert is_selected[:, 1:][continues].sum() > 100
    np.testing.assert_array_equal(is_selected[:, 1:][continues], is_selected[:, :-1][continues])
