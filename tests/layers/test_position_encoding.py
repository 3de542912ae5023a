import numpy as np
import torch
from transformers.models.mpnet.modeling_mpnet import MPNetEncoder

from keras_bert.layers import position_encoding


def test_relative_buckets_equal_transformers_at_every_offset():
    offsets = np.arange(-512, 513)
    expected = MPNetEncoder.relative_position_bucket(torch.tensor(offsets))
    np.testing.assert_array_equal(position_encoding.compute_relative_buckets(offsets), expected)
