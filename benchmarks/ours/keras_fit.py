"""Trains a classifier with `fit`, and logs steps as `finetune` does, for training.py to time.

Usage: keras_fit.py MODEL TRAIN_FILE PRECISION LOG_STEPS OUTPUT_DIRECTORY
"""

import json
import sys
from pathlib import Path

import keras
import training_worker

import keras_bert


def main(model: str, path: str, precision: str, log_steps: str, output_directory: str) -> None:
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bfloat16" else precision)
    classifier = keras_bert.Classifier.from_pretrained(model, labels=["0", "1"])
    texts, labels = zip(*training_worker.read_labeled_rows(path), strict=True)

    def log_step(step_index: int, logs: dict[str, float]) -> None:
        if (step_index + 1) % int(log_steps) == 0:
            with Path(output_directory, "metrics.jsonl").open("a") as file:
                print(json.dumps({"step": step_index + 1}), file=file)

    classifier.fit(
        list(texts),
        list(labels),
        batch_size=training_worker.BATCH_SIZE,
        epochs=1,
        verbose=0,
        callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=log_step)],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
