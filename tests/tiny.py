"""Tiny random models that transformers writes, and its outputs for them as expected values."""

import string

import numpy as np
import torch
import transformers

WORDS = [
    *("the", "a", "is", "in", "of", "to", "and", "was", "good", "bad", "fine", "film", "plum"),
    *("fig", "date", "blue", "door", "river", "bank", "ada", "london", "lived", "where", "who"),
    *("did", "live", "kettle", "red", "green", "##ing", "##ed", "##ly"),
]
CHARACTERS = string.ascii_lowercase + string.digits
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *dict.fromkeys([*WORDS, *CHARACTERS, *string.punctuation, *"北京在住"]),
    *(f"##{character}" for character in CHARACTERS),
]
SHAPE = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 64,
}
LABELS = {"classify": ["plum", "fig", "date"], "tag": ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]}
CLASSES = {
    "embed": transformers.BertModel,
    "classify": transformers.BertForSequenceClassification,
    "fill_mask": transformers.BertForPreTraining,
    "tag": transformers.BertForTokenClassification,
    "answer": transformers.BertForQuestionAnswering,
    "multiple_choice": transformers.BertForMultipleChoice,
}
TEXTS = [
    "blue door",
    "Ada lived in London, by the river bank.",
    "a fine film",
    "Émile 住在北京 ...",
]


def write_model(directory, task="fill_mask", perturb_weights=True, **overrides):
    """Writes a tiny BERT with the head of `task` and its tokenizer, and returns `directory`.

    `perturb_weights` adds noise to every weight, including biases and LayerNorm, so that each one
    affects the output. `overrides` holds `labels` and arguments of `BertConfig`.
    """
    labels = overrides.pop("labels", LABELS.get(task))
    label_config = {"id2label": dict(enumerate(labels))} if labels else {}
    torch.manual_seed(0)
    model = CLASSES[task](transformers.BertConfig(**SHAPE | label_config | overrides))
    if perturb_weights:
        add_weight_noise(model)
    model.save_pretrained(directory)
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    return directory


def add_weight_noise(model):
    with torch.no_grad():
        for weight in model.parameters():
            weight += torch.randn_like(weight) * 0.2


def run_reference(directory, model_class, texts, pairs=None, max_length=None, **kwargs):
    """Returns the tokenizer's outputs and the outputs of transformers' `model_class`."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = model_class.from_pretrained(directory, attn_implementation="eager").eval()
    if model.config.model_type == "albert":  # Trained with token types, which its tokenizer omits.
        tokenizer.model_input_names = [*tokenizer.model_input_names, "token_type_ids"]
    inputs = tokenizer(
        texts, pairs, padding=True, truncation=True, max_length=max_length, return_tensors="pt"
    )
    with torch.no_grad():
        return inputs, model(**inputs, **kwargs)


def compute_mean_vectors(directory, texts, max_length=None):
    inputs, outputs = run_reference(directory, transformers.AutoModel, texts, max_length=max_length)
    mask = inputs["attention_mask"][..., None]
    return ((outputs.last_hidden_state * mask).sum(1) / mask.sum(1)).numpy()


def compute_logits(directory, texts, pairs=None, max_length=None):
    model_class = transformers.AutoModelForSequenceClassification
    return run_reference(directory, model_class, texts, pairs, max_length)[1].logits.numpy()


def get_column(records, field):
    return np.array([record[field] for record in records])


def assert_same(actual, expected, tolerance=1e-4):
    """Asserts that nested records are equal, and their floats equal within `tolerance`."""
    assert type(actual) is type(expected)
    if isinstance(actual, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(actual, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(actual, float):
        assert abs(actual - expected) <= tolerance * max(1, abs(expected))
    else:
        assert actual == expected


def get_inputs(task, texts=TEXTS):
    """Returns the positional arguments of `infer` for `task`."""
    if task == "multiple_choice":
        return texts, [WORDS[: 2 + index % 3] for index in range(len(texts))]
    if task == "answer":
        return ["where did ada live?"] * len(texts), texts
    return ([text + (" [MASK]." if task == "fill_mask" else "") for text in texts],)
