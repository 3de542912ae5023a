"""CTranslate2, which quantizes the weights during conversion."""

import ctranslate2
import numpy as np
from inference_worker import Inputs, ModelSpec, PredictFunction

from peers import common


def convert_model(spec: ModelSpec, calibration_inputs: Inputs) -> None:
    converter = ctranslate2.converters.TransformersConverter(spec.name)
    converter.convert(str(spec.directory), quantization=spec.precision, force=True)


def load_model(spec: ModelSpec) -> PredictFunction:
    encoder = ctranslate2.Encoder(
        str(spec.directory), compute_type=spec.precision, intra_threads=common.THREAD_COUNT
    )

    def encode(batch: common.Batch) -> np.ndarray:
        lengths = batch["attention_mask"].sum(axis=1)
        token_ids, token_type_ids = (
            [row[:length].tolist() for row, length in zip(batch[name], lengths, strict=True)]
            for name in ("input_ids", "token_type_ids")
        )
        outputs = encoder.forward_batch(token_ids, token_type_ids=token_type_ids)
        return np.array(outputs.last_hidden_state)

    return common.build_predict_function(spec, encode)
