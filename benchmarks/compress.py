"""Scores and times compressed models in int8, beside each engine on the original model.

For each of `--data`, it runs `keras-bert compress` on unlabeled rows that are not scored: with
default flags, and for each of `--speedups`. `--compressed` gives finished models instead.
"""

import time
from pathlib import Path

import compress_workloads
import engines
import harness
import processes
from absl import flags
from compress_workloads import DATA_SETS, Run

DATA = flags.DEFINE_list("data", list(DATA_SETS), "The data sets.")
MODEL = flags.DEFINE_string("model", None, "The original. By default, a published one for --data.")
COMPRESSED = flags.DEFINE_list(
    "compressed", [], "Directories that `compress` wrote for one --data."
)
SPEEDUPS = flags.DEFINE_list("speedups", [], "Further sizes to compress to, for a curve.")


def compress_model(model: str, data_name: str, speedup: str | None) -> str:
    """Compresses `model` on the data set `data_name`, to any `speedup`, and returns the result."""
    directory = Path(harness.CACHE_DIR.value, "compress", data_name, Path(model).name)
    train_file, output_directory = directory / "train.jsonl", directory / (speedup or "default")
    compress_workloads.write_train_file(data_name, train_file)
    flag_values = {"train_file": train_file, "output_dir": output_directory}
    flag_values |= {"speedup": speedup} if speedup else {}
    flag_values |= {"calibration_tokens": 1000, "num_train_steps": 0} if harness.QUICK.value else {}
    is_cached, start_time = output_directory.exists(), time.perf_counter()
    processes.run_command("compress", model=model, task=DATA_SETS[data_name].task, **flag_values)
    if not is_cached:
        print(f"\nCompressing to {output_directory} took {time.perf_counter() - start_time:.0f} s.")
    return str(output_directory)


def compare_models(data_name: str) -> None:
    """Prints the table of the data set `data_name`."""
    data_set = DATA_SETS[data_name]
    model, workload = MODEL.value or data_set.model, data_set.load_workload()
    directories = COMPRESSED.value or [
        compress_model(model, data_name, speedup) for speedup in (None, *SPEEDUPS.value)
    ]
    configs = engines.select_engines(model, data_set.task)
    configs += [engines.EngineConfig(harness.OURS, "int8", d, data_set.task) for d in directories]
    calibration_inputs = workload.inputs[-compress_workloads.CALIBRATION_COUNT :]
    runs = [
        Run(config, "original" if config.model == model else Path(config.model).name, {})
        for config in engines.convert_models(configs, calibration_inputs)
    ]
    if not engines.CONVERT_ONLY.value:
        print(f"\n{model} on {data_name}:")
        compress_workloads.compare_runs(runs, workload, "Model")


def main() -> None:
    harness.check_choices(DATA, DATA_SETS)
    for data_name in DATA.value:
        compare_models(data_name)


if __name__ == "__main__":
    flags.register_multi_flags_validator(
        ["data", "model", "compressed", "quick"],
        lambda v: len(v["data"]) == 1 or v["quick"] or not (v["model"] or v["compressed"]),
        "--model and --compressed need exactly one --data.",
    )
    flags.register_multi_flags_validator(
        ["compressed", "speedups"],
        lambda v: not all(v.values()),
        "--compressed replaces --speedups.",
    )
    harness.run_benchmark(
        main,
        data=["stsb"],
        model=harness.TINY,
        engines=["ctranslate2:int8", "keras_bert:int8"],
        train_rows=200,
        scored=32,
        timed=32,
        rounds=1,
    )
