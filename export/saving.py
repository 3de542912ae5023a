"""Writes a model as the next version in a directory of exports."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import os
from collections.abc import Iterator

import keras
import tensorflow as tf

from keras_bert.export import signatures, sources, validation
from keras_bert.export.artifacts import ArtifactBuilder
from keras_bert.export.runner import SavedModelRunner
from keras_bert.export.sample import Sample, SampleRows, create_sample
from keras_bert.inference.model_metadata import PRECISIONS
from keras_bert.runtimes import layout, registry
from keras_bert.runtimes.layer_functions import EncoderGraphBuilder
from keras_bert.runtimes.runtime_names import AUTO_RUNTIME, TENSORFLOW_RUNTIME
from keras_bert.tasks.keras_facade import Task
from keras_bert.utils import files, process_state
from keras_bert.utils.errors import InputError
from keras_bert.utils.paths import StrPath, gfile


def save(
    model: keras.Model,
    directory: StrPath,
    precision: str = "float32",
    sample: SampleRows | None = None,
    runtime: str = AUTO_RUNTIME,
    input_signature: sources.InputSignature = None,
) -> str:
    """Writes `directory/VERSION/`, a SavedModel from raw text to the model's outputs.

    The version appears only when it is complete, and the records of each of its runtimes have been
    compared with those of `model` on `sample`.

    Args:
        model: A task, or any Keras model that has a string input. A record of the latter has a
            field for each output, named by its dictionary key or its layer.
        directory: The directory of versions.
        precision: `float32`, `bfloat16` or `int8`, for the transformer layers.
        sample: Texts, or pairs of texts, like those that the export will receive. Built-in rows
            are added if there are fewer than 256.
        runtime: The only runtime to store, which every machine then uses. `auto` stores all that
            compute in `precision`.
        input_signature: For a subclassed Keras model whose input is not one string a row, a
            `tf.TensorSpec` for each input, in the dictionary or list that the model takes.

    Returns:
        The version directory.

    Raises:
        InputError: If the export differs from `model`, or another is being written to `directory`.
    """
    directory = os.fspath(directory)
    if precision not in PRECISIONS:
        raise InputError(
            f"`precision` must be one of {', '.join(PRECISIONS)}; received {precision!r}."
        )
    rows = create_sample(sample)
    check_output_directory(directory)
    source = _create_source(model, input_signature)

    with (
        _translate_write_errors(directory),
        files.lock_directory(directory),
        files.temporary_directory(os.path.join(directory, "export")) as staging_directory,
    ):
        validator = _write_version(source, staging_directory, precision, rows, runtime)
        # Each signature's function is still optimized when called, which saves a pass over the
        # whole graph for it and for each loading step. bfloat16 must round as in TF Serving.
        config = tf.compat.v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = precision != "bfloat16"
        runner = SavedModelRunner(staging_directory, config=config, runtime=TENSORFLOW_RUNTIME)
        with contextlib.closing(runner):
            validator.check_saved_model(runner.run)
        version = max(layout.list_versions(directory), default=0) + 1
        version_directory = os.path.join(directory, str(version))
        files.move_directory(staging_directory, version_directory, marker=layout.GRAPH_FILE)
    return version_directory


def check_output_directory(directory: str) -> None:
    """Raises `InputError` if `directory` cannot be a directory of versions."""
    try:
        is_version = gfile.exists(os.path.join(directory, layout.GRAPH_FILE))
    except tf.errors.UnimplementedError:
        raise InputError(
            f"TensorFlow has no file system for {directory}: export to a local directory and copy "
            "it, or use a gs:// path."
        ) from None
    if is_version:
        raise InputError(f"{directory} is itself an export: give the directory of its versions.")


@contextlib.contextmanager
def _translate_write_errors(directory: str) -> Iterator[None]:
    """Raises TensorFlow's error for a lack of space in `directory` as an `OSError`."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, tf.errors.OutOfRangeError) as error:
        for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            if os.strerror(code) in error.message:
                raise OSError(code, os.strerror(code), directory) from error
        raise


def _create_source(
    model: keras.Model, input_signature: sources.InputSignature
) -> sources.ExportSource:
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a task or a Keras model, not a {type(model).__name__}.")
    if not isinstance(model, Task):
        return sources.create_keras_source(model, input_signature)
    if input_signature is not None:
        raise InputError("`input_signature` does not apply to a task, which defines its inputs.")
    model.check_trained()
    if model.encoder.compute_dtype == "float32":
        return sources.create_task_source(model)
    task = type(model).from_checkpoint(model.to_checkpoint(), dtype="float32")
    if type(task.encoder) is not type(model.encoder):
        raise InputError(
            f"The `Encoder` subclass {type(model.encoder).__name__} computes in "
            f"{model.encoder.compute_dtype}: rebuild it in float32 to export it."
        )
    return sources.create_task_source(task)


def _get_base_model(source: sources.ExportSource) -> dict[str, str | None]:
    """Returns the Hugging Face name and commit of the first encoder in `source` that has them."""
    for config in (encoder.config for encoder in source.encoders):
        if config.base_model_name:
            return {
                "base_model": config.base_model_name,
                "base_model_revision": config.base_model_revision,
            }
    return {}


def _write_version(
    source: sources.ExportSource,
    directory: str,
    precision: str,
    sample: Sample,
    runtime: str,
) -> validation.RecordValidator:
    """Writes the export of `source` to `directory`, and returns the validator of its records."""
    runtimes = registry.list_runtimes_to_store(runtime, precision)
    builder = EncoderGraphBuilder([encoder.layer_stack for encoder in source.encoders], precision)
    definitions = source.get_signatures(builder.get_layer_stack_fns())
    functions = {name: signatures.trace_signature(s) for name, s in definitions.items()}
    manifest, layer_ranges = builder.build_manifest()
    settings = source.metadata.settings | _get_base_model(source)
    metadata = dataclasses.replace(source.metadata, precision=precision, settings=settings)
    if not layer_ranges and (precision != "float32" or (runtimes and runtime != AUTO_RUNTIME)):
        parameter = "runtime" if precision == "float32" else "precision"
        raise InputError(
            f"`{parameter}` applies to an `Encoder` that is called without "
            "`output_hidden_states` and `output_attentions`, and this model has none."
        )
    process_state.disable_tensor_float_32()
    validator = validation.RecordValidator(source, sample, builder, precision)
    if layer_ranges:
        manifest = dataclasses.replace(manifest, default_runtime=runtime)
        baseline = validation.Float32Baseline(source, sample.cosine_texts)
        artifact_builder = ArtifactBuilder(manifest, layer_ranges, baseline, validator)
        runtime_specs, metrics = artifact_builder.write_artifacts(directory, runtimes)
        manifest = dataclasses.replace(manifest, runtimes=runtime_specs)
        metadata = dataclasses.replace(metadata, precision_metrics=metrics)

    definitions["describe"] = signatures.create_describe_signature(metadata)
    functions["describe"] = signatures.trace_signature(definitions["describe"])
    signatures.write_saved_model(directory, definitions, functions, source.resources)
    signatures.write_warmup_requests(directory, {n: definitions[n] for n in metadata.signatures})
    layout.write_file(directory, layout.METADATA_FILE, metadata.to_json())
    layout.write_file(directory, layout.MANIFEST_FILE, manifest.to_json())
    return validator
