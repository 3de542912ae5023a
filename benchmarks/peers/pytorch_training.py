"""transformers' models in a plain PyTorch loop, with fused AdamW and autocast."""

from collections.abc import Callable

import torch
import training_worker
import transformers


def build_update_function(network: torch.nn.Module, precision: str) -> Callable[..., None]:
    """Returns a function that runs one optimizer step on its keyword arguments."""
    optimizer = torch.optim.AdamW(network.train().parameters(), 2e-5, fused=True)

    def update_weights(**batch: torch.Tensor) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = network(**batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return update_weights


def build_finetune_step(model: str, path: str, precision: str) -> Callable[[], int]:
    network = transformers.BertForSequenceClassification.from_pretrained(model)
    update_weights = build_update_function(network, precision)
    batches = training_worker.build_labeled_batches(model, path)

    def run_step() -> int:
        token_ids, labels = map(torch.from_numpy, next(batches))
        update_weights(input_ids=token_ids, attention_mask=token_ids > 0, labels=labels)
        return len(token_ids)

    return run_step


def build_pretrain_step(shape: dict[str, int], precision: str) -> Callable[[], int]:
    network = transformers.BertForPreTraining(transformers.BertConfig(**shape))
    update_weights = build_update_function(network, precision)
    token_ids, positions = map(torch.from_numpy, training_worker.build_full_batch())
    labels = torch.full_like(token_ids, -100).scatter(1, positions, token_ids.gather(1, positions))

    def run_step() -> int:
        update_weights(input_ids=token_ids, labels=labels, next_sentence_label=token_ids[:, 0] % 2)
        return token_ids.numel()

    return run_step
