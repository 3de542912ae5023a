"""Writes `format_v2/`: one artifact of each format that 0.2.0 stores, and the outputs that it gave.

The artifacts must come from that release, so this script uses its API and runs in a checkout of it:

    git worktree add ../released 480c9ed
    PYTHONPATH=../released python tests/compatibility/write_format_v2.py OUTPUT_DIRECTORY

All weights are random, and all text is generated here.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import write_format_v1 as common
from write_format_v1 import LABELS, TEXTS, add_weight_noise, create_parts, run_command

import keras_bert
from keras_bert import export, search

TAGS = ["O", "B-LOC", "I-LOC"]
LONG_TEXTS = [*TEXTS, " ".join(common.WORDS * 5)]
EXIT_TEXTS = [" ".join(common.WORDS[index : index + 3]) for index in range(9)]
# The arguments of `infer`, for the models that do not take `LONG_TEXTS` alone.
INPUTS = {
    "answerer": {"texts": TEXTS, "pairs": LONG_TEXTS[1:]},
    "early_exit": {"texts": EXIT_TEXTS},
    "embedder": {"texts": LONG_TEXTS, "prompt_name": "query"},
    "mask_filler": {"texts": TEXTS},
    "multiple_choice": {"texts": TEXTS, "choices": [["red", "blue door"], LABELS, ["by", "is"]]},
    "next_sentence": {"texts": TEXTS, "pairs": TEXTS[::-1]},
    "span_classifier": {"texts": TEXTS[::2], "spans": [[[0, 4], [5, 9]], [[2, 5], [6, 10]]]},
}
# The source and the precision of each export.
EXPORTS = {
    "export_early_exit": ("early_exit", "float32"),
    "export_lora": ("lora", "int8"),
    "export_multi_task": ("multi_task", "bfloat16"),
}
TRAINING = common.TRAINING
COMMANDS = common.COMMANDS | {
    "lora_run": f"finetune --model=model --train_file=train.csv --lora_rank=2 {TRAINING}",
    "multi_task_run": "finetune --model=mask_filler --tasks_file=tasks.toml "
    + TRAINING.replace("steps=6", "steps=3"),
}
TASKS_FILE = """\
[fruit]
task = "classify"
train_file = "train.csv"

[locations]
task = "tag"
train_file = "train.conll"
"""


def run_inference(model, name):
    return model.infer(**INPUTS.get(name, {"texts": LONG_TEXTS}))


def write_text_files():
    common.write_text_files()
    Path("tasks.toml").write_text(TASKS_FILE)
    sentence = "the O\n{} O\nriver B-LOC\nbank I-LOC\n\n"
    Path("train.conll").write_text("".join(map(sentence.format, common.WORDS)))


def create_tasks():
    modernbert = vars(keras_bert.EncoderConfig.of_size("tiny", 1, "modernbert")).copy()
    for name in ("vocab_size", "num_hidden_layers", "max_position_embeddings"):
        del modernbert[name]
    modernbert |= {"hidden_size": 16, "intermediate_size": 32, "local_attention": 8}
    shared = create_parts()
    regression = {"problem_type": "regression", "target_mean": 500.0, "target_scale": 300.0}
    tasks = {
        "model": keras_bert.Classifier(*create_parts(), labels=LABELS),
        "regression": keras_bert.Classifier(*create_parts(), long_text="windows", **regression),
        "lora": keras_bert.Classifier(*create_parts(), labels=LABELS),
        "embedder": keras_bert.Embedder(
            *create_parts(**modernbert), normalize=True, prompts={"query": "the ", "document": "a "}
        ),
        "mask_filler": keras_bert.Pretrainer(*create_parts(), top_k=2),
        "next_sentence": keras_bert.NextSentence(*create_parts(), labels=["is_next", "not_next"]),
        "tagger": keras_bert.Tagger(*create_parts(), labels=TAGS),
        "answerer": keras_bert.Answerer(*create_parts(), doc_stride=4, no_answer_threshold=9.0),
        "multiple_choice": keras_bert.MultipleChoice(*create_parts()),
        "span_classifier": keras_bert.SpanClassifier(*create_parts(), labels=LABELS),
        "multi_task": keras_bert.MultiTask(
            {
                "fruit": keras_bert.Classifier(*shared, labels=LABELS),
                "locations": keras_bert.Tagger(*shared, labels=TAGS),
            }
        ),
    }
    tasks["lora"].encoder.enable_lora(2)
    return {name: add_weight_noise(task) for name, task in tasks.items()}


def write_early_exit_model():
    """Stores the first threshold at which some of `EXIT_TEXTS` exit and the others do not."""
    texts = (" ".join(np.random.choice(common.WORDS, 3)) + "\n" for _ in range(300))
    Path("unlabeled.txt").write_text("".join(texts))
    run_command("finetune --model=model --early_exit --train_file=unlabeled.txt --output_dir=fast")
    expected = run_inference(keras_bert.load("model"), "early_exit")
    for threshold in np.arange(0.99, 0, -0.02).round(2).tolist():
        task = keras_bert.load("fast", exit_threshold=threshold)
        pairs = zip(run_inference(task, "early_exit"), expected, strict=True)
        has_exited = [not np.allclose(a["logits"], b["logits"], atol=1e-4) for a, b in pairs]
        if any(has_exited) and not all(has_exited):
            shutil.rmtree("fast")
            os.remove("unlabeled.txt")
            return task
    raise RuntimeError("No threshold separates the texts.")


def write_interrupted_run(name):
    """Interrupts a run with SIGTERM, and returns the outputs of an uninterrupted one."""

    def interrupt(_, metrics):
        if metrics["step"] == common.INTERRUPTED_STEP - 1:
            signal.raise_signal(signal.SIGTERM)

    target = "keras_bert.training.metrics_logger.MetricsLogger.write_summaries"
    with mock.patch(target, interrupt), contextlib.suppress(SystemExit):
        run_command(f"{COMMANDS[name]} --output_dir={name}")
    shutil.rmtree(f"{name}/tensorboard")  # Its file names contain the host name.
    run_command(f"{COMMANDS[name]} --output_dir=uninterrupted")
    records = keras_bert.load("uninterrupted").infer(TEXTS)
    shutil.rmtree("uninterrupted")
    return {"command": COMMANDS[name], "step": common.INTERRUPTED_STEP, "records": records}


def main(output_directory):
    os.makedirs(output_directory)
    os.chdir(output_directory)
    keras.utils.set_random_seed(0)
    write_text_files()
    tasks = create_tasks()
    for name, task in tasks.items():
        task.save_pretrained(name)
    tasks["early_exit"] = write_early_exit_model()
    tasks["early_exit"].save_pretrained("early_exit")
    expected = {"texts": TEXTS, "custom": common.write_custom_model(), "inputs": {}}
    for name, task in tasks.items():
        task.save(f"{name}.keras")
        expected[name] = run_inference(task, name)
        expected["inputs"][name] = INPUTS.get(name, {"texts": LONG_TEXTS})
    tasks["lora"].save_weights("lora.weights.h5")
    for name, (source, precision) in EXPORTS.items():
        expected[name] = run_inference(
            export.load(export.save(tasks[source], name, precision)), source
        )
    run_command("prepare --input_file=corpus.txt --vocab_file=model/vocab.txt --output_dir=corpus")
    expected |= {name: write_interrupted_run(name) for name in COMMANDS}
    run_command("index --model=embedder --input_file=documents.jsonl --index_dir=index")
    manifest = Path("index/index.json")  # It holds the model's absolute path, which is local.
    manifest.write_text(manifest.read_text().replace(f"{os.getcwd()}/", ""))
    expected["index"] = search.Index("index").search(TEXTS, top_k=3)
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
