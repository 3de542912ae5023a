"""`checkpoints/run.json`: everything that a run must store besides its variables."""

import dataclasses
import json
import os
from collections.abc import Collection
from typing import Any

from keras_bert.utils import files
from keras_bert.utils.errors import InputError
from keras_bert.utils.format_versions import FORMAT_VERSIONS, check_format_version
from keras_bert.utils.paths import gfile

CHECKPOINT_DIRECTORY = "checkpoints"
STATE_FILE = f"{CHECKPOINT_DIRECTORY}/run.json"

_V1_FIELD_NAMES = {"recipe": "resume_config", "metrics_lines": "metrics_line_count"}
_V1_EVALUATION_NAMES = {"stale": "evaluations_without_improvement", "best": "best_score"}
_V1_REQUIRED_MODEL_FILES = ("config.json", "model.safetensors")
_V1_OPTIONAL_MODEL_FILES = (
    *("vocab.txt", "tokenizer.json", "tokenizer_config.json"),
    *("modules.json", "sentence_bert_config.json", "1_Pooling/config.json"),
)


@dataclasses.dataclass
class TrainerState:
    """The state of a run at its latest checkpoint.

    Attributes:
        resume_config: The settings that a resumed run must share, by flag name.
        step: The number of completed steps.
        metrics_line_count: The number of lines of `metrics.jsonl` up to `step`.
        model_metrics: The metrics of the step whose weights become the model.
        evaluation_state: JSON state of the caller's `evaluate` function.
        evaluation_digest: Identifies the evaluation data. None if there is none or it is unknown.
        best_step: The step of the best evaluation, or None to keep the last step.
        stopped_early: Whether an evaluation ended the run.
        model_files: The paths, relative to the output directory, of the model that the run wrote.
        finished: Whether the model is complete.
        allows_hash_dropout: False keeps the dropout masks of a run that format version 1 began.
        version: The format version.
    """

    resume_config: dict[str, Any]
    step: int = 0
    metrics_line_count: int = 0
    model_metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    evaluation_state: dict[str, Any] = dataclasses.field(default_factory=dict)
    evaluation_digest: str | None = None
    best_step: int | None = None
    stopped_early: bool = False
    model_files: list[str] = dataclasses.field(default_factory=list)
    finished: bool = False
    allows_hash_dropout: bool = True
    version: int = FORMAT_VERSIONS["training_checkpoint"]


def read_state(output_directory: str) -> TrainerState | None:
    """Returns the stored state in the current format, or None if `output_directory` has no run."""
    path = os.path.join(output_directory, STATE_FILE)
    if not (gfile.isdir(output_directory) and gfile.exists(path)):
        return None
    try:
        with gfile.GFile(path, "rb") as file:
            fields = json.loads(file.read())
        check_format_version("training_checkpoint", fields["version"], path)
        if fields["version"] == 1:
            fields = _migrate_from_v1(fields, output_directory)
        return TrainerState(**fields)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error!r}") from error


def write_state(output_directory: str, state: TrainerState) -> None:
    """Replaces the `state` in `output_directory` atomically."""
    with files.write_file_atomically(os.path.join(output_directory, STATE_FILE)) as file:
        file.write(json.dumps(dataclasses.asdict(state), indent=2))


def resolve_state(
    output_directory: str,
    resume_config: dict[str, Any],
    evaluation_digest: str | None,
    allow_changes: Collection[str],
) -> TrainerState:
    """Returns the state to start from: the stored one adapted to this run, or else a new one.

    Args:
        output_directory: The run's directory.
        resume_config: This run's settings, including `num_train_steps`. Names that the stored run
            lacks are not compared, because an earlier release did not store them.
        evaluation_digest: Identifies this run's evaluation data.
        allow_changes: The names that may differ from the stored run's.

    Raises:
        InputError: If a setting differs without permission, or the change could have no effect.
    """
    resume_config = json.loads(json.dumps(resume_config))  # Tuples are read back as lists.
    state = read_state(output_directory)
    if state is None or state.step == 0:
        return TrainerState(resume_config, evaluation_digest=evaluation_digest)

    stored_config = resume_config | state.resume_config
    changes = {
        name: (stored_config[name], value)
        for name, value in resume_config.items()
        if value != stored_config[name]
    }
    has_training_changes = bool(changes)
    # Scores on other data are not comparable with the best score so far.
    if state.evaluation_state and state.evaluation_digest not in (None, evaluation_digest):
        changes["eval_file"] = (state.evaluation_digest, evaluation_digest)
    if refused_names := [name for name in changes if name not in allow_changes]:
        details = "; ".join(
            f"`{name}` was {changes[name][0]} and is now {changes[name][1]}"
            for name in refused_names
        )
        raise InputError(
            f"Cannot resume the run in {output_directory}: {details}. Revert that, choose a new "
            f"`output_dir`, or continue with `allow_changes={','.join(refused_names)}`."
        )
    if state.finished and has_training_changes:
        if state.step >= resume_config["num_train_steps"]:
            raise InputError(
                f"The run in {output_directory} finished at step {state.step}, so no step is left "
                f"for the new `{next(iter(changes))}`: raise `num_train_steps`, or choose a new "
                "`output_dir`."
            )
        state.finished = state.stopped_early = False
    if "eval_file" in changes:
        state.evaluation_state = {}
        if not state.finished:
            state.best_step = None
    if not state.finished:
        state.evaluation_digest = evaluation_digest
    state.resume_config = resume_config
    return state


def _migrate_from_v1(fields: dict[str, Any], output_directory: str) -> dict[str, Any]:
    fields = {_V1_FIELD_NAMES.get(name, name): value for name, value in fields.items()}
    del fields["version"]
    fields["allows_hash_dropout"] = False
    fields["evaluation_state"] = {
        _V1_EVALUATION_NAMES.get(name, name): value
        for name, value in fields["evaluation_state"].items()
    }
    if fields["finished"]:
        fields["model_files"] = list(_V1_REQUIRED_MODEL_FILES) + [
            name
            for name in _V1_OPTIONAL_MODEL_FILES
            if gfile.exists(os.path.join(output_directory, name))
        ]
    return fields
