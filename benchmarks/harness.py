"""What all benchmarks share: common flags, input data and Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags, logging

from keras_bert.checkpoints import hub

DIRECTORY = Path(__file__).resolve().parent
ROOT = DIRECTORY.parent
OURS, BASELINE = "keras_bert", "baseline"
TINY = "google/bert_uncased_L-2_H-128_A-2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
BASE = "google-bert/bert-base-uncased"
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

DATA_DIR = flags.DEFINE_string("data_dir", None, "The data sets of docs/data.md.", required=True)
PEERS = flags.DEFINE_string("peers", str(ROOT / ".venv-peers"), "The peers' virtual environment.")
CACHE_DIR = flags.DEFINE_string("cache_dir", str(ROOT / ".cache"), "Converted models and results.")
BASELINE_CHECKOUT = flags.DEFINE_string(
    "baseline", None, "inference.py, training.py: another checkout to time beside this one."
)
QUICK = flags.DEFINE_bool(
    "quick", False, "Use BERT-Tiny and little data. This tests the script; ignore its figures."
)


def run_benchmark(main: Callable[[], None], **quick_defaults: Any) -> None:
    """Parses the flags and calls `main`. With `--quick`, `quick_defaults` are the flag defaults."""

    def run(arguments: list[str]) -> None:
        if arguments[1:]:
            raise app.UsageError(f"Expected only flags; received {arguments[1]!r}.")
        logging.set_verbosity(logging.WARNING)  # At INFO, every Hugging Face request is logged.
        hub.limit_timeouts()
        if QUICK.value:
            for name, value in quick_defaults.items():
                flags.FLAGS.set_default(name, value)
        main()

    app.run(run)


def check_choices(flag: flags.FlagHolder, choices: Iterable[str]) -> None:
    """Raises `UsageError` if the list flag has a value that is not in `choices`."""
    choices = list(choices)
    if unknown := [value for value in flag.value if value not in choices]:
        raise app.UsageError(f"--{flag.name}: {unknown[0]!r} is not one of {', '.join(choices)}.")


def get_data_path(name: str) -> str:
    return str(Path(DATA_DIR.value, name))


def read_sst2_rows() -> list[list[str]]:
    """Returns the `[sentence, label]` rows of SST-2's development set."""
    lines = Path(get_data_path("sst2/dev.tsv")).read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def read_sentences() -> list[str]:
    """Returns SST-2's 872 development sentences, which are real text of mixed length."""
    return [sentence for sentence, _ in read_sst2_rows()]


def filter_precisions(precisions: Iterable[str]) -> list[str]:
    """Drops bfloat16 on a processor without its instructions, where every engine emulates it."""
    cpu_info = Path("/proc/cpuinfo")
    supports_bfloat16 = cpu_info.exists() and "bf16" in cpu_info.read_text()
    return [precision for precision in precisions if precision != "bfloat16" or supports_bfloat16]


def split_batches(items: Sequence[Any], batch_size: int) -> list[Any]:
    return [items[start : start + batch_size] for start in range(0, len(items), batch_size)]


def print_header(*columns: str) -> None:
    """Starts a Markdown table."""
    print()
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(_format_cell, cells)), "|", flush=True)


def _format_cell(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
