"""transformers on eager PyTorch, and the ONNX export that other peers start from."""

from pathlib import Path

import numpy as np
import torch
import transformers
from inference_worker import Inputs, ModelSpec, PredictFunction

from peers import common


class Encoder(torch.nn.Module):
    """A checkpoint's encoder with positional tensor inputs and one output, as export requires."""

    def __init__(self, model: str):
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(model)
        self.encoder.pooler = None
        self.eval()

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor
    ) -> torch.Tensor:
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if hasattr(self.encoder.config, "type_vocab_size"):
            inputs["token_type_ids"] = token_type_ids
        return self.encoder(**inputs).last_hidden_state


def convert_to_tensors(batch: common.Batch) -> tuple[torch.Tensor, ...]:
    return tuple(torch.from_numpy(batch[name]) for name in common.INPUT_NAMES)


def write_onnx(model: str, path: Path) -> None:
    # The example batch has padding, so that the exporter cannot drop the attention mask.
    example = common.load_tokenizer(model)(["short", "a rather longer text"])
    torch.onnx.export(
        Encoder(model),
        convert_to_tensors(example),
        path,
        input_names=common.INPUT_NAMES,
        dynamic_shapes=[{0: "batch_size", 1: "length"}] * len(common.INPUT_NAMES),
        external_data=False,
    )


def convert_model(spec: ModelSpec, calibration_inputs: Inputs) -> None:
    """Does nothing: PyTorch runs the checkpoint without conversion."""


def load_model(spec: ModelSpec) -> PredictFunction:
    torch.set_num_threads(common.THREAD_COUNT)
    encoder = Encoder(spec.name)
    if spec.precision == "int8":
        scheme = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
        encoder = torch.ao.quantization.quantize_dynamic(encoder, scheme, inplace=True)
    else:
        encoder = encoder.to(getattr(torch, spec.precision))

    @torch.inference_mode()
    def encode(batch: common.Batch) -> np.ndarray:
        return encoder(*convert_to_tensors(batch)).float().numpy()

    return common.build_predict_function(spec, encode)
