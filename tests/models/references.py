"""Tiny random models of every family, and their logits in transformers and in this library."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers

from keras_bert.checkpoints import huggingface
from keras_bert.models import conversion
from keras_bert.models.families import FAMILIES
from keras_bert.tokenizers.loading import build_tokenizer
from tests import tiny

# XLM-R and CamemBERT differ from RoBERTa only in their names and tokenizers.
MODEL_TYPES = [
    pytest.param(name, marks=[pytest.mark.slow] * (name in ("xlm-roberta", "camembert")))
    for name in FAMILIES
]
# MPNet requires padding to have id 1.
VOCABULARY = ["[UNK]", "[PAD]", *tiny.VOCABULARY[2:]]
SETTINGS = {
    "albert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "modernbert": {
        "num_hidden_layers": 3,
        "global_attn_every_n_layers": 2,
        "local_attention": 6,
        "max_position_embeddings": 8192,
        "classifier_pooling": "mean",
        **dict.fromkeys(("bos_token_id", "cls_token_id"), 2),
        **dict.fromkeys(("eos_token_id", "sep_token_id"), 3),
    },
}
ARCHITECTURES = {
    "classifier": "ForSequenceClassification",
    "tagger": "ForTokenClassification",
    "span": "ForQuestionAnswering",
    "multiple_choice": "ForMultipleChoice",
    "masked_lm": "ForMaskedLM",
}
_UNITS = {"classifier": 3, "tagger": 5, "span": 2, "multiple_choice": 1}
_LABELS = {"classifier": tiny.LABELS["classify"], "tagger": tiny.LABELS["tag"]}
MASK = (np.arange(14) < np.array([[14], [9], [3]])).astype(np.int32)
TOKEN_IDS = np.where(MASK, np.random.default_rng(0).integers(5, 90, MASK.shape), 1).astype(np.int32)


def get_model_class(head_name):
    """Returns the auto class of transformers for a head, or for none."""
    return getattr(transformers, f"AutoModel{ARCHITECTURES.get(head_name, '')}")


def write_model(directory, model_type, head_name=None, tokenizer=None, **overrides):
    """Writes a model with noise in every weight, and returns `directory`."""
    if tokenizer is None:
        tokenizer = transformers.BertTokenizer({token: i for i, token in enumerate(VOCABULARY)})
    settings = tiny.SHAPE | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if head_name in _LABELS:
        settings["id2label"] = dict(enumerate(_LABELS[head_name]))
    settings |= SETTINGS.get(model_type, {}) | overrides
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = get_model_class(head_name).from_config(config)
    tiny.add_weight_noise(model)
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


def load_reference(directory, head_name=None):
    """Returns the model in transformers, and asserts that `directory` has every weight it uses."""
    model, report = get_model_class(head_name).from_pretrained(
        directory, attn_implementation="eager", output_loading_info=True
    )
    # An untied decoder has its own bias, and leaves the head's bias unused.
    unused_suffixes = () if model.config.tie_word_embeddings else ("predictions.bias", "head.bias")
    assert not [key for key in report["missing_keys"] if not key.endswith(unused_suffixes)]
    return model


def compute_reference_logits(model, head_name):
    """Returns the logits of a transformers model for `TOKEN_IDS`, as a matrix without padding."""
    token_ids, mask = torch.tensor(TOKEN_IDS).long(), torch.tensor(MASK).long()
    if head_name == "multiple_choice":
        return model(input_ids=token_ids[None], attention_mask=mask[None]).logits.T
    outputs = model(input_ids=token_ids, attention_mask=mask)
    if head_name == "span":
        return torch.stack([outputs.start_logits, outputs.end_logits], -1)[mask == 1]
    return outputs.logits if head_name == "classifier" else outputs.logits[mask == 1]


@dataclasses.dataclass
class Model:
    """An encoder and one head, which run eagerly without a task."""

    checkpoint: object
    encoder: object
    head: object

    @classmethod
    def load(cls, directory, head_name, keep_output=True):
        checkpoint = conversion.read_checkpoint(directory)
        is_pooled = head_name in ("classifier", "multiple_choice")
        config = conversion.read_encoder_config(checkpoint, pooler=is_pooled)
        encoder = conversion.build_encoder(checkpoint, config)
        if head_name == "masked_lm":
            head = encoder.create_masked_lm_head()
        else:
            head = encoder.create_head(head_name, _UNITS[head_name])
        conversion.restore_head(checkpoint, head, keep_output)
        return cls(checkpoint, encoder, head)

    def compute_logits(self, seed=None):
        """Returns the counterpart of `compute_reference_logits`."""
        row_count, length = MASK.shape
        batch = {
            "input_word_ids": tf.constant(TOKEN_IDS),
            "input_mask": tf.constant(MASK * np.arange(1, row_count + 1, dtype=np.int32)[:, None]),
            "cls_indices": tf.range(row_count) * length,
        }
        outputs = self.encoder(batch, training=seed is not None, seed=seed)["sequence_output"]
        hidden_states = tf.reshape(outputs, [MASK.size, -1])
        if self.head.name in ("classifier", "multiple_choice"):
            vectors = self.encoder.pool_sequences(hidden_states, batch, seed, self.head.name)
            return self.head(vectors, seed=seed)
        tokens = tf.gather(hidden_states, np.flatnonzero(MASK))
        if self.head.name == "masked_lm":
            return self.head(tokens, word_embeddings=self.encoder.embeddings.word_embeddings.value)
        return self.head(tokens, seed=seed)

    def create_checkpoint(self):
        tokenizer, architecture = build_tokenizer(self.checkpoint), ARCHITECTURES[self.head.name]
        checkpoint = conversion.create_checkpoint(
            tokenizer, self.encoder, [self.head], architecture
        )
        if self.head.name in _LABELS:
            checkpoint.config["id2label"] = dict(enumerate(_LABELS[self.head.name]))
        return checkpoint

    def save(self, directory):
        huggingface.write(self.create_checkpoint(), str(directory))
        return directory


def assert_round_trip(directory, head_name, output_directory):
    """Asserts that the loaded model, and transformers on its saved copy, give the right logits."""
    expected = compute_reference_logits(load_reference(directory, head_name), head_name).detach()
    model = Model.load(directory, head_name)
    np.testing.assert_allclose(model.compute_logits(), expected, atol=5e-5)
    reopened = load_reference(model.save(output_directory), head_name)
    np.testing.assert_array_equal(compute_reference_logits(reopened, head_name).detach(), expected)
