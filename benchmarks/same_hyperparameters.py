"""Fine-tunes BERT-Tiny with `finetune` and with PyTorch, and scores both with `evaluate`.

Both get the same token ids, targets, learning rate, schedule and epochs. PyTorch uses transformers'
own model and loss, padded batches and its own AdamW.
"""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np
import torch
import transformers
from absl import flags
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

import keras_bert
from keras_bert.data.packed_dataset import TokenizedDataset


class Job(NamedTuple):
    model_class: type
    train_file: str
    eval_file: str
    epochs: int
    metric: str


BATCH_SIZE, LEARNING_RATE = 32, 3e-4
JOBS = {
    "tag": Job(
        transformers.BertForTokenClassification,
        *("wnut17/wnut17train.conll", "wnut17/emerging.dev.conll", 8, "f1"),
    ),
    "answer": Job(
        transformers.BertForQuestionAnswering,
        *("squad1/train-v1.1-subset.json", "xquad/xquad.en.json", 3, "f1"),
    ),
    "embed": Job(transformers.BertModel, "stsb/sts-train.csv", "stsb/sts-dev.csv", 3, "spearman"),
}
TASKS = flags.DEFINE_list("tasks", list(JOBS), f"Any of {', '.join(JOBS)}.")
EPOCHS = flags.DEFINE_float("epochs", None, "Instead of each job's own number of epochs.")


def compute_loss(
    task_name: str, network: torch.nn.Module, dataset: TokenizedDataset, indices: np.ndarray
) -> torch.Tensor:
    """Returns the loss of the items `indices`, as one padded batch."""
    ends = np.cumsum(dataset.lengths).reshape(dataset.lengths.shape)[indices].ravel()
    spans = list(map(slice, ends - dataset.lengths[indices].ravel(), ends))

    def pad_values(values: np.ndarray, padding: int = 0) -> torch.Tensor:
        return pad_sequence([torch.tensor(values[span]).long() for span in spans], True, padding)

    token_ids = pad_values(dataset.ids)
    inputs = {"input_ids": token_ids, "attention_mask": token_ids > 0}
    inputs["token_type_ids"] = pad_values(dataset.types)
    if task_name == "tag":
        labels = pad_values(dataset.targets, -1)
        return network(**inputs, labels=labels.masked_fill(labels < 0, -100)).loss
    targets = torch.tensor(dataset.targets[indices])
    if task_name == "answer":
        start_positions, end_positions = targets.long().T
        return network(**inputs, start_positions=start_positions, end_positions=end_positions).loss
    vectors = (network(**inputs).last_hidden_state * (token_ids > 0)[..., None]).sum(1)
    cosines = torch.cosine_similarity(vectors[::2], vectors[1::2])
    return functional.mse_loss(cosines, targets.float())


def train_in_pytorch(task_name: str, epochs: float, source: Path, output_directory: Path) -> None:
    """Trains from BERT-Tiny. The model `source` supplies only the labels and the tokenizer."""
    job, task = JOBS[task_name], keras_bert.load(source, task_name)
    examples = task.example_reader().read(harness.get_data_path(job.train_file))
    dataset = task.tokenize_examples(examples)
    torch.manual_seed(0)
    config = transformers.BertConfig.from_pretrained(source)
    network = job.model_class.from_pretrained(harness.TINY, config=config).train()
    parameter_groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, LEARNING_RATE, eps=1e-6, fused=True)
    item_count, generator = len(dataset.lengths), np.random.default_rng(0)
    steps_per_epoch = math.ceil(item_count / BATCH_SIZE)
    batches = [
        indices
        for _ in range(math.ceil(epochs))
        for indices in np.array_split(generator.permutation(item_count), steps_per_epoch)
    ][: math.ceil(epochs * steps_per_epoch)]
    warmup_steps = round(len(batches) / 10)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup_steps, len(batches))
    for indices in batches:
        compute_loss(task_name, network, dataset, indices).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    network.save_pretrained(output_directory)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(output_directory)


def main() -> None:
    harness.check_choices(TASKS, JOBS)
    harness.print_header("Task", "Scored on", "Metric", "keras_bert", "PyTorch")
    for task_name in TASKS.value:
        job = JOBS[task_name]
        epochs, eval_file = EPOCHS.value or job.epochs, harness.get_data_path(job.eval_file)
        with tempfile.TemporaryDirectory() as scratch:
            directories = Path(scratch, "keras_bert"), Path(scratch, "pytorch")
            keras_bert.finetune(
                model=harness.TINY,
                task=task_name,
                train_file=harness.get_data_path(job.train_file),
                output_dir=directories[0],
                num_train_epochs=epochs,
                learning_rate=LEARNING_RATE,
            )
            train_in_pytorch(task_name, epochs, *directories)
            scores = [
                keras_bert.evaluate(model=directory, task=task_name, eval_file=eval_file)[
                    job.metric
                ]
                for directory in directories
            ]
        harness.print_row(task_name, job.eval_file, job.metric, *scores)


if __name__ == "__main__":
    harness.run_benchmark(main, tasks=["embed"], epochs=0.05)
