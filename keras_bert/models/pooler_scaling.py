"""Prepares a pooler that pretraining did not train for a new classification head."""

import numpy as np

from keras_bert.models.encoder import Encoder

# The root mean square of a pooler's output before its activation, for a typical token. It is 0.5
# for BERT-Base, 1 for BERT-Tiny, and about 0.1 for all-MiniLM-L6-v2 and all-mpnet-base-v2.
_MIN_OUTPUT_SCALE, _TARGET_OUTPUT_SCALE = 0.2, 1.0


def rescale_small_pooler(encoder: Encoder) -> None:
    """Multiplies the pooler's kernel in `encoder` up to BERT's output scale, if far below that.

    Sentence embedding models store a pooler that their loss does not use. With outputs a tenth
    of `_TARGET_OUTPUT_SCALE`, a new head learns so slowly that it never predicts most classes.
    """
    if encoder.pooler is None:
        return
    norm = encoder.layer_stack.final_norm or encoder.layer_stack.blocks[-1].feed_forward_norm
    mean_squares = sum(np.square(weight.numpy()) for weight in norm.weights)
    kernel = encoder.pooler.kernel.numpy()
    scale = np.sqrt(np.mean(mean_squares @ np.square(kernel)))
    if 0 < scale < _MIN_OUTPUT_SCALE:
        encoder.pooler.kernel.assign(kernel * (_TARGET_OUTPUT_SCALE / scale))
