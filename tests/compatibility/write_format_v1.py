"""Writes `format_v1/`: one artifact of each stored format, and the outputs that it gave.

The artifacts must come from the release that defines format version 1, so this script uses that
release's API and runs in a checkout of it:

    git worktree add ../released 062f6f2
    PYTHONPATH=../released python tests/compatibility/write_format_v1.py OUTPUT_DIRECTORY

All weights are random, and all text is generated here.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal
import string
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf

import keras_bert
from keras_bert import commands, export, search

WORDS = ["the", "blue", "red", "door", "river", "bank", "film", "plum", "fig", "is", "by"]
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, ".", *string.ascii_lowercase),
    *(f"##{letter}" for letter in string.ascii_lowercase),
]
TEXTS = ["blue door", "The [MASK] is by the river bank.", "a fig film"]
LABELS = ["plum", "fig", "date"]
TRAINING = "--train_batch_size=4 --num_train_steps=6 --learning_rate=0.01 --log_steps=1"
COMMANDS = {
    "finetune_run": f"finetune --model=model --train_file=train.csv {TRAINING}",
    "pretrain_run": f"pretrain --model=mask_filler --input_file=corpus {TRAINING} "
    "--num_warmup_steps=1 --max_seq_length=16",
}
INTERRUPTED_STEP = 3


def create_parts(**config_fields):
    shape = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 32}
    config = keras_bert.EncoderConfig(
        len(VOCABULARY), num_hidden_layers=2, max_position_embeddings=32, **shape | config_fields
    )
    return keras_bert.Tokenizer(VOCABULARY, max_length=32), keras_bert.Encoder(config)


def add_weight_noise(model):
    """Makes every weight distinct, so that loading one in place of another changes the output."""
    for weight in model.weights:
        weight.assign_add(np.random.normal(0, 0.2, weight.shape).astype(np.float32))
    return model


def run_command(command):
    assert commands.main(command.split()) == 0


def write_text_files():
    sentences = [" ".join(np.random.choice(WORDS, 3 + index % 5)) + "." for index in range(24)]
    rows = [f"{text},{label}\n" for text, label in zip(sentences, itertools.cycle(LABELS))]
    Path("train.csv").write_text("text,label\n" + "".join(rows))
    documents = ["\n".join(sentences[start : start + 4]) for start in range(0, 24, 4)]
    Path("corpus.txt").write_text("\n\n".join(documents) + "\n")
    lines = [json.dumps({"id": f"d{i}", "text": text}) + "\n" for i, text in enumerate(documents)]
    Path("documents.jsonl").write_text("".join(lines))


def write_tasks():
    albert = {"model_type": "albert", "embedding_size": 8, "shared_layers": True}
    tasks = {
        "model": keras_bert.Classifier(*create_parts(), labels=LABELS),
        "embedder": keras_bert.Embedder(*create_parts(**albert), pooling="max", normalize=True),
        "mask_filler": keras_bert.Pretrainer(*create_parts(), top_k=2),
        "tagger": keras_bert.Tagger(*create_parts(), labels=["O", "B-LOC", "I-LOC"]),
        "answerer": keras_bert.Answerer(*create_parts(), doc_stride=4, no_answer_threshold=9.0),
    }
    expected = {}
    for name, task in tasks.items():
        add_weight_noise(task).save_pretrained(name)
        task.save(f"{name}.keras")
        expected[name] = task.infer(*[TEXTS] * (2 if name == "answerer" else 1))
    for precision in ("float32", "int8"):
        directory = export.save(tasks["model"], f"export_{precision}", precision)
        expected[f"export_{precision}"] = export.load(directory).infer(TEXTS)
    return expected


def write_custom_model():
    tokenizer, encoder = create_parts()
    text = keras.Input((), dtype="string")
    pooled = encoder(tokenizer(text))["pooled_output"]
    model = add_weight_noise(keras.Model(text, keras.layers.Dense(2)(pooled)))
    model.save("custom.keras")
    return model(tf.constant(TEXTS)).numpy().tolist()


def write_interrupted_run(name):
    """Interrupts a run with SIGTERM, and returns the outputs of an uninterrupted one."""

    def interrupt(_, metrics):
        if metrics["step"] == INTERRUPTED_STEP - 1:
            signal.raise_signal(signal.SIGTERM)

    patch = mock.patch("keras_bert.training.reporting.Reporter.report", interrupt)
    with patch, contextlib.suppress(SystemExit):
        run_command(f"{COMMANDS[name]} --output_dir={name}")
    shutil.rmtree(f"{name}/tensorboard")  # Its file names contain the host name.
    run_command(f"{COMMANDS[name]} --output_dir=uninterrupted")
    records = keras_bert.load("uninterrupted").infer(TEXTS)
    shutil.rmtree("uninterrupted")
    return {"command": COMMANDS[name], "step": INTERRUPTED_STEP, "records": records}


def main(output_directory):
    os.makedirs(output_directory)
    os.chdir(output_directory)
    keras.utils.set_random_seed(0)
    write_text_files()
    expected = {"texts": TEXTS, **write_tasks(), "custom": write_custom_model()}
    run_command("prepare --input_file=corpus.txt --vocab_file=model/vocab.txt --output_dir=corpus")
    expected |= {name: write_interrupted_run(name) for name in COMMANDS}
    run_command("index --model=embedder --input_file=documents.jsonl --index_dir=index")
    manifest = Path("index/index.json")  # It holds the model's absolute path, which is local.
    manifest.write_text(manifest.read_text().replace(f"{os.getcwd()}/", ""))
    expected["index"] = search.Index("index").search(TEXTS, top_k=3)
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1])
