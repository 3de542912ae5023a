"""Takes one case from a base model to a served export, through public names only."""

import csv
import json

import keras
import numpy as np

import keras_bert
from keras_bert import export
from tests.pairwise import base_models
from tests.pairwise.tasks import MAX_LENGTH, TASKS, create_rows

TRAIN_ROWS = create_rows(640, seed=0)
_PIPELINE_FACTORS = (
    "task",
    "family",
    "precision",
    "runtime",
    "compress",
    "early_exit",
    "lora_rank",
    "saving",
)


def create_model(case, base_directory):
    """Returns the untrained task of `case`."""
    settings = {k: v for k, v in case.items() if k not in _PIPELINE_FACTORS and v is not None}
    keras.utils.set_random_seed(0)
    model = TASKS[case["task"]].create_model(base_directory, max_length=MAX_LENGTH, **settings)
    base_models.freeze_scales(model.encoder)
    return _add_adapters(model, case)


def train_model(model, case):
    model.compile(keras_bert.BertOptimizer(2e-2 if case["lora_rank"] else 1e-2), jit_compile=False)
    model.fit(*TASKS[case["task"]].create_fit_data(TRAIN_ROWS), batch_size=16, epochs=2, verbose=0)


def compress_model(model, case, directory):
    """Returns a pruned and distilled copy of `model`, which is written to `directory`."""
    spec, path = TASKS[case["task"]], directory.with_name("inputs.jsonl")
    keys = {
        "texts": "text",
        "pairs": "choices" if case["task"] == "multiple_choice" else "text_pair",
    }
    rows = (
        {keys.get(k, k): v for k, v in spec.get_inputs(row).items()} for row in TRAIN_ROWS[:200]
    )
    path.write_text("\n".join(map(json.dumps, rows)))
    model.save_pretrained(original_directory := directory.with_name("original"))
    flags = {"train_file": path, "speedup": 1.5, "num_train_steps": 2, "xla": False}
    keras_bert.compress(model=original_directory, output_dir=directory, **flags)
    return _add_adapters(keras_bert.load(directory), case)


def add_exit_heads(model, case, directory):
    """Returns a copy of `model` with exit heads, which are fitted in `directory`."""
    columns = TASKS[case["task"]].create_inputs(TRAIN_ROWS).values()
    with open(directory / "texts.csv", "w", newline="") as file:
        header = ["text", "text_pair"][: len(columns)]
        csv.writer(file).writerows([header, *zip(*columns, strict=True)])
    model.save_pretrained(directory / "complete")
    paths = {"model": directory / "complete", "output_dir": directory / "early_exit"}
    keras_bert.finetune(**paths, train_file=directory / "texts.csv", early_exit=True)
    model = _add_adapters(keras_bert.load(paths["output_dir"]), case)
    inputs = TASKS[case["task"]].create_inputs(TRAIN_ROWS[:32])

    def compute_logits(threshold):
        model.exit_threshold = threshold
        return np.array([record["logits"] for record in model.infer(**inputs)])

    # At the calibrated threshold no text may exit, and then no head would be tested.
    complete_logits = compute_logits(0)
    for threshold in (0.9, 0.99, 1):
        if np.isclose(compute_logits(threshold), complete_logits, atol=1e-4).mean() < 0.5:
            return model
    raise AssertionError("Most texts run every layer at any threshold.")


def save_and_load(model, case, base_directory, directory):
    """Returns `model` after a round trip through the format that `case` names."""
    match case["saving"]:
        case None:
            return model
        case "directory":
            model.save_pretrained(directory / "saved")
            return keras_bert.load(directory / "saved")
        case "keras_file":
            model.save(directory / "saved.keras")
            return keras.saving.load_model(directory / "saved.keras")
        case "weights_file":
            model.save_weights(directory / "saved.weights.h5")
            new_model = create_model(case, base_directory)
            new_model.load_weights(directory / "saved.weights.h5")
            return new_model
    raise ValueError(f"Unknown level of `saving`: {case['saving']!r}.")


def export_and_load(model, case, directory):
    sample = [row.text for row in TRAIN_ROWS[:64]]
    path = export.save(model, directory / "export", case["precision"], sample, case["runtime"])
    return export.load(path, case["runtime"])


def _add_adapters(model, case):
    if case["lora_rank"]:
        model.encoder.enable_lora(case["lora_rank"])
    return model
