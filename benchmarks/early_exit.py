"""Measures accuracy against speed over exit thresholds, beside peers that run all layers.

`--model` is a directory from `finetune --early_exit`. `--data=sst2` scores accuracy on SST-2's
development set. `--data=scifact` scores nDCG@10 of reranking BM25's hits for SciFact's test
queries. `--write_train_file` writes unlabeled inputs of that kind to fit the heads on.
"""

from pathlib import Path

import compress_workloads
import engines
import harness
import processes
from absl import flags

MODEL = flags.DEFINE_string("model", None, "A classifier or reranker with exit heads.")
DATA = flags.DEFINE_enum("data", "sst2", ["sst2", "scifact"], "The data set.")
THRESHOLDS = flags.DEFINE_list("thresholds", ["0", "stored", "0.3", "0.5", "0.7"], "To measure.")
TRAIN_FILE = flags.DEFINE_string("write_train_file", None, "Write this JSON Lines file, and stop.")


def prepare_quick_model() -> str:
    """Fine-tunes BERT-Tiny for a few steps, with exit heads."""
    directory = str(Path(harness.CACHE_DIR.value, "quick-early-exit"))
    flag_values = {"train_file": harness.get_data_path("sst2/dev.tsv"), "output_dir": directory}
    flag_values |= {"num_train_steps": 20, "early_exit": True, "xla": False}
    processes.run_command("finetune", model=harness.TINY, task="classify", **flag_values)
    return directory


def main() -> None:
    if TRAIN_FILE.value:
        compress_workloads.write_train_file(DATA.value, Path(TRAIN_FILE.value))
        return
    model = MODEL.value or prepare_quick_model()
    workload = compress_workloads.DATA_SETS[DATA.value].load_workload()
    calibration_inputs = workload.inputs[-compress_workloads.CALIBRATION_COUNT :]
    runs = []
    for config in engines.convert_models(
        engines.select_engines(model, "classify"), calibration_inputs
    ):
        for threshold in THRESHOLDS.value if config.engine == harness.OURS else [""]:
            options = {} if threshold in ("", "stored") else {"exit_threshold": float(threshold)}
            runs.append(compress_workloads.Run(config, threshold, options))
    if not engines.CONVERT_ONLY.value:
        compress_workloads.compare_runs(runs, workload, "Threshold")


if __name__ == "__main__":
    flags.register_multi_flags_validator(
        ["model", "quick", "write_train_file"], lambda v: any(v.values()), "--model is required."
    )
    harness.run_benchmark(
        main,
        engines=["ctranslate2:int8", "keras_bert:int8"],
        thresholds=["0", "1"],
        scored=64,
        timed=32,
        rounds=1,
    )
