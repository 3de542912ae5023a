"""keras_bert as an inference engine: an export, run in process."""

from typing import Any

import numpy as np
from inference_worker import Inputs, ModelSpec, PredictFunction

from keras_bert import commands, export


def convert_model(spec: ModelSpec, calibration_inputs: Inputs) -> None:
    flags = [f"--model={spec.name}", f"--task={spec.task}", f"--precision={spec.precision}"]
    if status := commands.main(["export", *flags, f"--output_dir={spec.directory}"]):
        raise SystemExit(status)


def load_model(spec: ModelSpec, **options: Any) -> PredictFunction:
    model = export.load(str(spec.directory), **options)
    if spec.task == "tag":
        return lambda texts: [
            [[entity[key] for key in ("start", "end", "label")] for entity in record["entities"]]
            for record in model.infer(texts)
        ]
    field = "embedding" if spec.task == "embed" else "logits"

    def predict(inputs: Inputs) -> np.ndarray:
        columns = [inputs] if isinstance(inputs[0], str) else zip(*inputs, strict=True)
        return np.array([record[field] for record in model.infer(*columns)])

    return predict
