"""Exports the task that a config selects."""

import itertools
from typing import Any

from keras_bert import export
from keras_bert.data import readers
from keras_bert.data.config import DEFAULT_CONFIG, DataConfig
from keras_bert.export import saving
from keras_bert.export.config import ExportConfig
from keras_bert.export.sample import MAX_SAMPLE_COUNT
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME
from keras_bert.utils.errors import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.model_config import InferenceConfig


def export_model(
    model_config: InferenceConfig, export_config: ExportConfig, data_config: DataConfig
) -> dict[str, Any]:
    """Writes the next version in `export_config.output_dir`.

    Args:
        model_config: The model, its precision and its runtime.
        export_config: The output directory and the sample file.
        data_config: How to read the sample file.

    Returns:
        The version directory as `export`, the `task`, the `precision`, and its accuracy metrics.
    """
    saving.check_output_directory(export_config.output_dir)
    sample = None
    if export_config.input_file:
        examples = readers.read_inputs(export_config.input_file, data_config)
        rows = ((e.text, e.pair or "") for e in examples if f"{e.text}{e.pair or ''}".strip())
        sample = list(itertools.islice(rows, MAX_SAMPLE_COUNT))
    else:
        for name, value in vars(data_config).items():
            if value != getattr(DEFAULT_CONFIG, name):
                raise InputError(f"`{name}` describes `input_file`, which is not set.")
    if export.is_export(model_config.get_model_name()):
        raise InputError("`model` is already an export: give the model that it was made from.")
    directory = export.save(
        model_loading.load_task(model_config),
        export_config.output_dir,
        model_config.precision or "float32",
        sample,
        model_config.runtime or AUTO_RUNTIME,
    )
    metadata = export.describe(directory)
    summary = {"export": directory, "task": metadata.task, "precision": metadata.precision}
    return summary | (metadata.precision_metrics or {})
