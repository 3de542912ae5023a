"""Creates the model that `pretrain` trains, and its teacher."""

import dataclasses
import os
from typing import Any

from keras_bert.checkpoints import Checkpoint, tokenizer_files
from keras_bert.compression import distillation
from keras_bert.models import conversion
from keras_bert.models.config import EncoderConfig
from keras_bert.tasks.masked_lm.pretrainer import Pretrainer, resolve_sentence_task
from keras_bert.tokenizers.loading import build_tokenizer
from keras_bert.utils.errors import InputError
from keras_bert.workflows import model_loading
from keras_bert.workflows.prepare import load_tokenizer
from keras_bert.workflows.pretrain_config import (
    PretrainingArguments,
)


def create_models(
    configs: PretrainingArguments, manifest: dict[str, Any]
) -> tuple[Pretrainer, Pretrainer | None]:
    """Returns the model to train, and its teacher or None. Call it in the model scope.

    Args:
        configs: The arguments of `pretrain`.
        manifest: The manifest of a prepared corpus, which supplies defaults; or else empty.
    """
    teacher_checkpoint = model_loading.read_teacher_checkpoint(
        configs.distillation, configs.checkpoint
    )
    if configs.is_from_scratch:
        model = _create_new_model(configs, manifest, teacher_checkpoint)
    else:
        model = _load_pretrained_model(configs, teacher_checkpoint)
    if teacher_checkpoint is None:
        return model, None
    if not Pretrainer.has_head(teacher_checkpoint):
        raise InputError(f"`teacher` {teacher_checkpoint.name} has no masked language head.")
    teacher = Pretrainer.from_checkpoint(teacher_checkpoint, sentence_head=False)
    distillation.check_same_vocabulary(model, teacher)
    return model, teacher


def _create_new_model(
    configs: PretrainingArguments, manifest: dict[str, Any], teacher_checkpoint: Checkpoint | None
) -> Pretrainer:
    config, source = configs.pretraining, configs.checkpoint
    if bool(config.model_size) == bool(source.bert_config_file):
        raise InputError("Pass exactly one of `model`, `model_size` and `bert_config_file`.")
    if configs.distillation.student_layers:
        raise InputError("Pass only one of `student_layers` and `model_size`.")
    if teacher_checkpoint and not source.vocab_file:
        tokenizer = build_tokenizer(teacher_checkpoint)
    else:
        if manifest and not source.vocab_file:
            path = os.path.join(config.input_file, tokenizer_files.VOCABULARY_FILE)
            source = dataclasses.replace(source, vocab_file=path)
        if manifest and source.do_lower_case is None:
            source = dataclasses.replace(source, do_lower_case=manifest["do_lower_case"])
        tokenizer = load_tokenizer(dataclasses.replace(source, bert_config_file=None))

    if source.bert_config_file:
        encoder_config = conversion.read_bert_config(source.bert_config_file)
        if config.model_type not in (None, encoder_config.model_type):
            raise InputError("`model_type` contradicts `bert_config_file`: use `model_size`.")
    else:
        encoder_config = EncoderConfig.of_size(
            str(config.model_size), len(tokenizer.vocabulary), config.model_type or "bert"
        )
        row_length = configs.rows.max_seq_length or manifest.get("max_seq_length") or 0
        if row_length > encoder_config.max_length:
            encoder_config = dataclasses.replace(encoder_config, max_position_embeddings=row_length)
    sentence_task = resolve_sentence_task(configs.rows.sentence_task, encoder_config.model_type)
    return Pretrainer.from_scratch(
        tokenizer,
        encoder_config.with_dropout(configs.training.dropout),
        max_length=encoder_config.max_length,
        sentence_head=sentence_task != "none",
    )


def _load_pretrained_model(
    configs: PretrainingArguments, teacher_checkpoint: Checkpoint | None
) -> Pretrainer:
    if configs.pretraining.model_size or configs.pretraining.model_type:
        raise InputError(
            "`model_size` and `model_type` describe a new model: drop them or `model`."
        )
    checkpoint = model_loading.read_student_checkpoint(
        configs.distillation, configs.checkpoint, teacher_checkpoint
    )
    trains_head = resolve_sentence_task(configs.rows.sentence_task, checkpoint.model_type) != "none"
    return Pretrainer.from_checkpoint(
        checkpoint,
        configs.training.dropout,
        sentence_head=trains_head or conversion.has_layer(checkpoint, "next_sentence"),
    )
