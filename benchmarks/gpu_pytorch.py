"""PyTorch's side of gpu.py: transformers' BERT with bfloat16, fused attention and `torch.compile`.

Pretraining rows have no padding, so attention uses the flash kernel. Texts of mixed length are
padded to the longest of their batch, and PyTorch then picks a fused kernel that accepts a mask.
"""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from gpu_workloads import (
    MASKED_LM_PROB,
    MODEL_SIZES,
    Measure,
    Workload,
    count_tokens,
    measure_throughput,
    serve_workload,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
synchronize = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None


def create_model(model_class: Any, workload: Workload) -> Any:
    layer_count, hidden_size = MODEL_SIZES[workload.model_size]
    config = transformers.BertConfig(
        vocab_size=workload.vocab_size,
        num_hidden_layers=layer_count,
        hidden_size=hidden_size,
        num_attention_heads=hidden_size // 64,
        intermediate_size=4 * hidden_size,
        attn_implementation="sdpa",
    )
    with torch.device(DEVICE):
        return model_class(config)


def create_encode_fn(workload: Workload) -> Callable[[list[str]], list[torch.Tensor]]:
    """Returns a function from texts to their padded ids and attention mask, on the device."""
    vocabulary = {token: index for index, token in enumerate(workload.create_vocabulary())}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary).backend_tokenizer
    tokenizer.enable_padding(pad_to_multiple_of=8)

    def encode(texts: list[str]) -> list[torch.Tensor]:
        ids = np.array([encoding.ids for encoding in tokenizer.encode_batch_fast(texts)])
        ids = torch.from_numpy(ids).to(DEVICE)
        return [ids, (ids > 0).long()]

    return encode


def set_up_training(
    model: Any,
    compute_loss: Callable[..., torch.Tensor],
    batches: Iterable[tuple[list[torch.Tensor], int]],
    workload: Workload,
) -> Measure:
    """`batches` yields the arguments of `compute_loss` with their number of real tokens."""
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-4, fused=True)
    batches = itertools.cycle(batches)

    def run_step() -> int:
        inputs, token_count = next(batches)
        with torch.autocast(DEVICE, torch.bfloat16, workload.precision == "bfloat16"):
            loss = compute_loss(*inputs)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return token_count

    return set_up_measurement(run_step, workload)


def set_up_measurement(run: Callable[[], int], workload: Workload) -> Measure:
    for _ in range(20 if workload.compile else 1):
        run()
    return lambda: {"tokens_per_second": measure_throughput(run, workload.seconds, synchronize)}


def pretrain(workload: Workload) -> Measure:
    model = create_model(transformers.BertForPreTraining, workload)
    shape = (workload.batch_size, workload.row_length)
    ids = torch.randint(workload.vocab_size, shape, device=DEVICE)
    mask_count = round(MASKED_LM_PROB * (workload.row_length - 3))
    positions = torch.rand(shape, device=DEVICE).argsort()[:, :mask_count]

    # `BertForPreTraining.forward` would compute the logits of every position.
    @torch.compile(disable=not workload.compile)
    def compute_loss(ids: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        outputs = model.bert(ids)
        masked_states = outputs.last_hidden_state.take_along_dim(positions[..., None], 1)
        token_logits, pair_logits = model.cls(masked_states, outputs.pooler_output)
        cross_entropy = torch.nn.functional.cross_entropy
        token_loss = cross_entropy(token_logits.flatten(0, 1), ids.gather(1, positions).flatten())
        return token_loss + cross_entropy(pair_logits, ids[:, 0] % 2)

    return set_up_training(model, compute_loss, [([ids, positions], ids.numel())], workload)


def finetune(workload: Workload) -> Measure:
    model = create_model(transformers.BertForSequenceClassification, workload)
    encode, texts, size = (
        create_encode_fn(workload),
        workload.create_texts(100),
        workload.batch_size,
    )
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]

    @torch.compile(dynamic=True, disable=not workload.compile)
    def compute_loss(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(model(ids, mask).logits, ids[:, 1] % 2)

    encoded = [(encode(batch), count_tokens(batch)) for batch in batches]
    return set_up_training(model, compute_loss, encoded, workload)


def infer(workload: Workload) -> Measure:
    model = create_model(transformers.BertForSequenceClassification, workload)
    model = model.to(getattr(torch, workload.precision)).eval()
    forward = torch.compile(model, dynamic=True, disable=not workload.compile)
    encode, texts, size = create_encode_fn(workload), workload.create_texts(20), workload.batch_size
    batches = itertools.cycle(texts[start : start + size] for start in range(0, len(texts), size))

    @torch.no_grad()
    def run_batch() -> int:
        batch = next(batches)
        forward(*encode(batch)).logits.float().softmax(-1).tolist()
        return count_tokens(batch)

    return set_up_measurement(run_batch, workload)


def check_parity(workload: Workload) -> Measure:
    """Compares the vectors that keras_bert saved with transformers' in float64."""

    @torch.no_grad()
    def compare() -> dict[str, Any]:
        directory = Path(workload.directory)
        model = transformers.BertModel.from_pretrained(directory / "model").double().to(DEVICE)
        ids, mask = create_encode_fn(workload)(workload.create_texts(1))
        hidden_states = model.eval()(ids, mask).last_hidden_state * mask[..., None]
        expected = (hidden_states.sum(1) / mask.sum(1, keepdim=True)).cpu().numpy()
        vectors = np.load(directory / "vectors.npz")
        return {f"max_error_{name}": float(abs(x - expected).max()) for name, x in vectors.items()}

    return compare


if __name__ == "__main__":
    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    serve_workload({job.__name__: job for job in (pretrain, finetune, infer, check_parity)}, name)
