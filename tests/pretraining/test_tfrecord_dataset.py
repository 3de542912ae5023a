import numpy as np
import pytest
import tensorflow as tf

from keras_bert import InputError
from keras_bert.data.pretraining.tfrecord_dataset import TFRecordPretrainingDataset

RECORD_COUNT = 150


def write_records(directory, last_record_changes=None):
    """Writes records in Google's format. The first token id is the record's index."""
    path = str(directory / "records")
    with tf.io.TFRecordWriter(path) as writer:
        for index in range(RECORD_COUNT):
            features = {
                "input_ids": [index % 100, index // 100, *range(30)],
                "input_mask": [1] * 30 + [0] * 2,
                "segment_ids": [0] * 16 + [1] * 16,
                "masked_lm_positions": range(1, 9),
                "masked_lm_ids": range(10, 18),
                "next_sentence_labels": [1],
            }
            if index == RECORD_COUNT - 1:
                features |= last_record_changes or {}
            example = tf.train.Example()
            for name, values in features.items():
                example.features.feature[name].int64_list.value.extend(values)
            example.features.feature["masked_lm_weights"].float_list.value.extend([1] * 7 + [0])
            writer.write(example.SerializeToString())
    return path


def test_each_epoch_has_every_record_once(tmp_path):
    dataset = TFRecordPretrainingDataset([write_records(tmp_path)], 100, True, seed=0)
    ids = np.concatenate([dataset.get_rows(i, 20)["input_word_ids"] for i in range(0, 300, 20)])
    for epoch in np.split(ids[:, 0] + 100 * ids[:, 1], 2):
        assert sorted(epoch) == list(range(RECORD_COUNT))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masked_lm_ids": [100] * 8}, "record 150: masked_lm_ids has 100; expected 0 to 99"),
        ({"segment_ids": [0] * 31}, "record 150: segment_ids has 31 values; expected 32"),
    ],
)
def test_invalid_record_is_reported_with_its_number(changes, message, tmp_path):
    dataset = TFRecordPretrainingDataset([write_records(tmp_path, changes)], 100, True, seed=0)
    with pytest.raises(InputError, match=message):
        dataset.get_rows(0, RECORD_COUNT)


@pytest.fixture
def pretrain(run, get_model_directory, tmp_path):
    path, model = write_records(tmp_path), get_model_directory("fill_mask")
    flags = {"input_file": path, "eval_file": path, "output_dir": tmp_path / "run", "xla": False}
    return lambda **changes: run("pretrain", model=model, num_train_steps=2, **flags, **changes)


def test_pretrain_takes_shapes_from_records(pretrain):
    assert pretrain()[0]["examples"] == RECORD_COUNT


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"max_predictions_per_seq": 12}, r"--max_predictions_per_seq is 12.*with 8"),
        ({"max_seq_length": 64}, r"--max_seq_length is 64.*with 32"),
        ({"do_whole_word_mask": True}, "--do_whole_word_mask cannot change the masks"),
    ],
)
def test_pretrain_refuses_flag_that_contradicts_records(flags, message, pretrain):
    with pytest.raises(InputError, match=message):
        pretrain(**flags)
