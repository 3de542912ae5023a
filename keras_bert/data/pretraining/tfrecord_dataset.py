"""Reads the TFRecord files of Google's `create_pretraining_data.py` without conversion."""

from __future__ import annotations

import functools
import hashlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from keras_bert.data.pretraining.config import PretrainingDataConfig
from keras_bert.data.pretraining.dataset import Rows, concatenate_rows
from keras_bert.utils.errors import InputError

# Google's script shuffles the records, so shuffling blocks of them is enough, and saves seeks.
_BLOCK_SIZE = 64
# A record is stored between a header, which starts with its length, and a checksum.
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_TOKEN_FEATURES = ("input_ids", "input_mask", "segment_ids")
_MASK_FEATURES = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
_LABEL_FEATURE = "next_sentence_labels"
_INPUT_NAMES = {"input_ids": "input_word_ids", "segment_ids": "input_type_ids"}


class _Block(NamedTuple):
    path: str
    byte_offset: int
    byte_count: int
    first_record: int
    record_count: int


def is_tfrecord_file(path: str) -> bool:
    """Checks the first record's checksum in `path`, as these files have no standard suffix."""
    try:
        return next(_read_records(path), None) is not None
    except InputError:
        return False


class TFRecordPretrainingDataset:
    """An infinite sequence of rows, one for each record, with the stored pairs and masks.

    It has the interface of `PretrainingDataset`, and the attribute `max_predictions`.

    Args:
        paths: The TFRecord files.
        vocabulary_size: A record with an id that is not below this is refused.
        has_sentence_task: Whether to return the records' `next_sentence_labels`.
        seed: Determines the order of the records in each epoch.
    """

    def __init__(
        self, paths: Sequence[str], vocabulary_size: int, has_sentence_task: bool, seed: int
    ) -> None:
        self._vocabulary_size, self._seed = vocabulary_size, seed
        self._has_sentence_task = has_sentence_task
        digest = hashlib.sha256()
        self._blocks = [block for path in paths for block in _index_file(path, digest.update)]
        self.fingerprint = digest.hexdigest()
        self.rows_per_epoch = sum(block.record_count for block in self._blocks)
        self._get_block_rows = functools.lru_cache(maxsize=4)(self._read_block)
        self._get_epoch_order = functools.lru_cache(maxsize=2)(self._shuffle_blocks)

        sizes = _get_feature_sizes(next(_read_records(paths[0])), f"{paths[0]}, record 1")
        self.row_length, self.max_predictions = sizes["input_ids"], sizes["masked_lm_ids"]
        self._sizes = dict.fromkeys(_TOKEN_FEATURES, self.row_length) | {_LABEL_FEATURE: 1}
        self._sizes |= dict.fromkeys(_MASK_FEATURES, self.max_predictions)
        features = {
            name: tf.io.FixedLenFeature([size], _get_dtype(name))
            for name, size in self._sizes.items()
        }
        self._parse_records = tf.function(
            lambda records: tf.io.parse_example(records, features),
            [tf.TensorSpec([None], tf.string)],
            autograph=False,
        )

    def check_config(self, config: PretrainingDataConfig, max_length: int) -> None:
        """Refuses settings that contradict the stored shapes and masks.

        Args:
            config: The user's settings, before their defaults are resolved.
            max_length: The model's number of positions.
        """
        path = self._blocks[0].path
        stored = {
            "max_seq_length": self.row_length,
            "max_predictions_per_seq": self.max_predictions,
        }
        for name, value in stored.items():
            if (requested := getattr(config, name)) not in (None, value):
                raise InputError(
                    f"`{name}` is {requested}, but {path} was made with {value}: omit it."
                )
        for name in ("masked_lm_prob", "do_whole_word_mask", "short_seq_prob"):
            if getattr(config, name) != getattr(PretrainingDataConfig, name):
                raise InputError(f"`{name}` cannot change the masks stored in {path}: omit it.")
        if self.row_length > max_length:
            raise InputError(
                f"{path} has rows of {self.row_length} tokens, but the model has {max_length} "
                "positions."
            )

    def get_rows(self, start: int, count: int) -> Rows:
        """Returns `count` consecutive rows."""
        batches, stop = [], start + count
        while start < stop:
            epoch, index = divmod(start, self.rows_per_epoch)
            order, block_stops = self._get_epoch_order(epoch)
            position = block_stops.searchsorted(index, side="right")
            block = self._blocks[order[position]]
            offset = block.record_count - int(block_stops[position] - index)
            rows = slice(offset, offset + stop - start)
            batches.append({name: x[rows] for name, x in self._get_block_rows(block).items()})
            start += block.record_count - offset
        return concatenate_rows(batches)

    def _shuffle_blocks(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._blocks))
        return order, np.cumsum([self._blocks[index].record_count for index in order])

    def _read_block(self, block: _Block) -> Rows:
        with tf.io.gfile.GFile(block.path, "rb") as file:
            file.seek(block.byte_offset)
            content = file.read(block.byte_count)
        records, offset = [], 0
        while offset < len(content):
            (size,) = struct.unpack_from("<Q", content, offset)
            records.append(content[offset + _HEADER_BYTES : offset + _HEADER_BYTES + size])
            offset += _HEADER_BYTES + size + _FOOTER_BYTES
        try:
            tensors = self._parse_records(tf.constant(records))
        except tf.errors.InvalidArgumentError:
            self._check_sizes(records, block)
            raise
        features = {name: tensor.numpy() for name, tensor in tensors.items()}
        self._check_ranges(features, block)
        rows = {
            _INPUT_NAMES.get(name, name): x.astype(np.int32) if x.dtype == np.int64 else x
            for name, x in features.items()
            if self._has_sentence_task or name != _LABEL_FEATURE
        }
        if self._has_sentence_task:
            rows["next_sentence_positions"] = np.zeros((len(records), 1), np.int32)
            rows["next_sentence_weights"] = np.ones((len(records), 1), np.float32)
        return rows

    def _check_sizes(self, records: list[bytes], block: _Block) -> None:
        for index, record in enumerate(records):
            location = _format_location(block, index)
            for name, size in _get_feature_sizes(record, location).items():
                if size != self._sizes[name]:
                    raise InputError(
                        f"{location}: {name} has {size} values; expected {self._sizes[name]}."
                    )

    def _check_ranges(self, features: Rows, block: _Block) -> None:
        """Refuses out-of-range indices in `features`, which an accelerator would not report."""
        limits = dict.fromkeys(("input_ids", "masked_lm_ids"), self._vocabulary_size)
        limits |= {"masked_lm_positions": self.row_length, "segment_ids": 2, _LABEL_FEATURE: 2}
        for name, limit in limits.items():
            for row, column in np.argwhere((features[name] < 0) | (features[name] >= limit)):
                hint = " Was it made with this vocabulary?" * (limit == self._vocabulary_size)
                raise InputError(
                    f"{_format_location(block, row)}: {name} has {features[name][row, column]}; "
                    f"expected 0 to {limit - 1}.{hint}"
                )


def _read_records(path: str) -> Iterator[bytes]:
    try:
        yield from tf.compat.v1.io.tf_record_iterator(path)
    except tf.errors.DataLossError as error:
        raise InputError(f"{path} is not a complete TFRecord file: {error.message}") from error


def _index_file(path: str, update_digest: Callable[[bytes], None]) -> Iterator[_Block]:
    """Yields the blocks of `path`, after verifying and passing each to `update_digest`."""
    byte_offset, first_record, records = 0, 0, _read_records(path)
    while block := list(itertools.islice(records, _BLOCK_SIZE)):
        update_digest(b"".join(block))
        byte_count = sum(_HEADER_BYTES + len(record) + _FOOTER_BYTES for record in block)
        yield _Block(path, byte_offset, byte_count, first_record, len(block))
        byte_offset, first_record = byte_offset + byte_count, first_record + len(block)


def _get_feature_sizes(record: bytes, location: str) -> dict[str, int]:
    try:
        features = tf.train.Example.FromString(record).features.feature
    except DecodeError as error:
        raise InputError(f"{location} is not a tf.train.Example.") from error
    sizes = {}
    for name in (*_TOKEN_FEATURES, *_MASK_FEATURES, _LABEL_FEATURE):
        if name not in features:
            raise InputError(
                f"{location} has no {name}; expected the output of create_pretraining_data.py."
            )
        is_float = _get_dtype(name) == tf.float32
        sizes[name] = len(
            (features[name].float_list if is_float else features[name].int64_list).value
        )
    return sizes


def _get_dtype(feature_name: str) -> tf.DType:
    return tf.float32 if feature_name == "masked_lm_weights" else tf.int64


def _format_location(block: _Block, index: int) -> str:
    return f"{block.path}, record {block.first_record + index + 1}"
