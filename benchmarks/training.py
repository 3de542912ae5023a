"""Times training steps of 32 examples, beside PyTorch and KerasHub.

Every engine runs AdamW with gradient clipping and dropout. The peers get batches that are already
tokenized; keras_bert runs its `finetune` and `pretrain` commands, or `fit`.
"""

import contextlib
import sys
from typing import NamedTuple

import harness
import numpy as np
import processes
from absl import flags
from huggingface_hub import hf_hub_download
from training_process import TrainingProcess
from training_worker import BATCH_SIZE, SEQUENCE_LENGTH


class Case(NamedTuple):
    """`model` is a Hugging Face name to fine-tune, or a key of `MODEL_SIZES` to pretrain."""

    job: str
    model: str
    steps_per_round: int


PEER_MODULES = {"pytorch": "peers.pytorch_training", "keras_hub": "peers.keras_hub_training"}
FIT = f"{harness.OURS}_fit"
# The number of layers and the hidden size.
MODEL_SIZES = {"tiny": (2, 128), "mini": (4, 256), "base": (12, 768)}
CASES = {
    "finetune-tiny": Case("finetune", harness.TINY, 40),
    "finetune-minilm": Case("finetune", harness.MINILM, 4),
    "finetune-base": Case("finetune", harness.BASE, 1),
    "pretrain-tiny": Case("pretrain", "tiny", 2),
    "pretrain-mini": Case("pretrain", "mini", 1),
    "pretrain-base": Case("pretrain", "base", 1),
}
DATA_FILES = {"finetune": "sst2/train.tsv.gz", "pretrain": "wikitext2/wiki.test.raw"}
UNITS = {"finetune": "examples/s", "pretrain": "tokens/s"}

SELECTED_CASES = flags.DEFINE_list("cases", list(CASES)[:-1], f"Any of {', '.join(CASES)}.")
ENGINES = flags.DEFINE_list("engines", [*PEER_MODULES, FIT], "To time beside our commands.")
PRECISIONS = flags.DEFINE_list("precisions", ["float32", "bfloat16"], "For every engine.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How many times each engine is measured.")


def start_peer(engine: str, case: Case, precision: str) -> processes.Worker:
    arguments = {"model": case.model, "path": harness.get_data_path(DATA_FILES[case.job])}
    if case.job == "pretrain":
        layer_count, hidden_size = MODEL_SIZES[case.model]
        shape = {"num_hidden_layers": layer_count, "num_attention_heads": hidden_size // 64}
        arguments = {
            "shape": shape | {"hidden_size": hidden_size, "intermediate_size": 4 * hidden_size}
        }
    arguments |= {"module": PEER_MODULES[engine], "job": case.job, "precision": precision}
    return processes.Worker(engine, "training_worker:load_trainer", **arguments)


def start_checkout(engine: str, case: Case, precision: str) -> TrainingProcess:
    path = harness.get_data_path(DATA_FILES[case.job])

    def build_command(output_directory: str) -> list[str]:
        if engine == FIT:
            script = str(harness.DIRECTORY / "ours/keras_fit.py")
            arguments = [case.model, path, precision, str(case.steps_per_round), output_directory]
            return [sys.executable, script, *arguments]
        if case.job == "finetune":
            job_flags = {"model": case.model, "task": "classify", "train_file": path}
        else:
            job_flags = {"model_size": case.model, "input_file": path}
            job_flags["vocab_file"] = hf_hub_download(harness.TINY, "vocab.txt")
        return processes.build_command(
            case.job,
            **job_flags,
            output_dir=output_directory,
            precision=precision,
            max_seq_length=SEQUENCE_LENGTH,
            train_batch_size=BATCH_SIZE,
            learning_rate=2e-5,
            num_train_steps=100_000,
            log_steps=case.steps_per_round,
        )

    return TrainingProcess(engine, case.job, build_command)


def measure_case(engines: list[str], case: Case, precision: str) -> dict[str, float]:
    """Returns each engine's median rate. The engines run in turn within each round."""
    with contextlib.ExitStack() as stack:
        trainers = []
        for engine in engines:
            start = start_peer if engine in PEER_MODULES else start_checkout
            trainers.append(stack.enter_context(contextlib.closing(start(engine, case, precision))))
        rates = [
            [trainer(step_count=case.steps_per_round) for trainer in trainers]
            for _ in range(ROUNDS.value)
        ]
    return dict(zip(engines, np.median(rates, axis=0).tolist(), strict=True))


def main() -> None:
    harness.check_choices(SELECTED_CASES, CASES)
    harness.check_choices(ENGINES, [*PEER_MODULES, FIT])
    engines = [*ENGINES.value, harness.OURS]
    engines += [harness.BASELINE] if harness.BASELINE_CHECKOUT.value else []
    harness.print_header("Job", "Precision", "Unit", *engines, "Speedup over the better peer")
    for name in SELECTED_CASES.value:
        case = CASES[name]
        applicable = [engine for engine in engines if engine != FIT or case.job == "finetune"]
        for precision in harness.filter_precisions(PRECISIONS.value):
            rates = measure_case(applicable, case, precision)
            peer_rate = max(rates.get(engine, 0) for engine in PEER_MODULES)
            speedup = f"{rates[harness.OURS] / peer_rate:.2f}x" if peer_rate else ""
            cells = [rates.get(engine, "") for engine in engines]
            harness.print_row(name, precision, UNITS[case.job], *cells, speedup)


if __name__ == "__main__":
    harness.run_benchmark(
        main, cases=["finetune-tiny", "pretrain-tiny"], precisions=["float32"], rounds=1
    )
