"""Writes docs/api.md from the signatures and docstrings of the public names."""

from __future__ import annotations

import inspect
import pkgutil
from pathlib import Path
from typing import Any

OUTPUT_PATH = Path(__file__).parents[1] / "docs/api.md"
INTRODUCTION = """# API reference

`make docs` generates this page from the docstrings. For the arguments, shapes and return value of
any name, call `help` on it, as in `help(keras_bert.Classifier)`. `finetune`, `pretrain`,
`compress` and `evaluate` take the flags of their commands as keyword arguments.
"""
# The names of each section, below `keras_bert`. `Task` holds the methods that all tasks share.
SECTIONS = {
    "Workflows": "load finetune pretrain compress evaluate InputError",
    "Tasks": """
        Classifier Embedder Tagger Answerer MaskFiller NextSentence MultipleChoice SpanClassifier
        MultiTask Pretrainer Classifier.rerank Embedder.similarity
    """,
    "Methods of every task": """
        tasks.Task.from_pretrained tasks.Task.infer tasks.Task.tokenize
        tasks.Task.fit tasks.Task.evaluate tasks.Task.predict tasks.Task.save_pretrained
    """,
    "Layers and optimizer": """
        Encoder Encoder.from_pretrained Encoder.enable_lora Encoder.save_pretrained EncoderConfig
        Tokenizer BytePairTokenizer UnigramTokenizer Tokenizer.from_pretrained Tokenizer.encode
        BertOptimizer
    """,
    "Export and serving": """
        export.save export.load export.describe export.ExportedModel.infer
        serving.Server serving.ServerConfig serving.Client serving.Client.infer
    """,
    "Search and inspection": """
        search.read_documents search.add_documents search.Index search.Index.search
        inspection.attention inspection.extract_features
    """,
}
_MAX_PARAMETER_COUNT = 10


def format_parameters(value: Any) -> str:
    """Returns the parameter names of a class or function, in parentheses."""
    if isinstance(value, type) and issubclass(value, Exception):
        return ""
    function = value.__init__ if isinstance(value, type) else value
    parameters = [
        parameter.replace(annotation=parameter.empty, default=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    names = str(inspect.Signature(parameters))[1:-1].split(", ")
    if len(names) > _MAX_PARAMETER_COUNT:
        names[_MAX_PARAMETER_COUNT // 2 :] = ["..."]
    return f"({', '.join(names)})"


def format_reference() -> str:
    """Returns the Markdown of the page."""
    lines = [INTRODUCTION]
    for title, names in SECTIONS.items():
        lines += [f"## {title}\n", "| Name | Summary |", "|---|---|"]
        for name in names.split():
            value = pkgutil.resolve_name(f"keras_bert:{name}")
            summary = " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split())
            signature = name.replace("tasks.Task.", "") + format_parameters(value)
            lines.append(f"| `{signature}` | {summary.replace('|', r'\|')} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    OUTPUT_PATH.write_text(format_reference())
