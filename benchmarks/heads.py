"""Models with untrained heads, for timing each task."""

from pathlib import Path

import transformers

LABELS = {0: "O", 1: "B-X", 2: "I-X"}
HEAD_CLASSES = {
    "embed": transformers.BertModel,
    "classify": transformers.BertForSequenceClassification,
    "fill_mask": transformers.BertForMaskedLM,
    "tag": transformers.BertForTokenClassification,
    "answer": transformers.BertForQuestionAnswering,
}


def write_random_head(model: str, task: str, directory: Path) -> Path:
    """Saves `model` with an untrained head for `task`, which costs as much as a trained one."""
    config = {"id2label": LABELS} if task in ("classify", "tag") else {}
    HEAD_CLASSES[task].from_pretrained(model, **config).save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(model).save_pretrained(directory)
    return directory
