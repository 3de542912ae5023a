"""The features that are tested in pairs, and the combinations that are refused.

A new level is an entry in `FACTORS`. A new factor is a line there, which `pipeline.py` passes to
the task's constructor unless it reads that factor itself. A level of None keeps the default.
"""

from tests.pairwise.covering import Refusal
from tests.pairwise.tasks import TASKS

FACTORS = {
    "task": list(TASKS),
    "family": [
        *("bert", "albert", "camembert", "distilbert", "electra"),
        *("modernbert", "mpnet", "roberta", "xlm-roberta"),
    ],
    "precision": ["float32", "bfloat16", "int8"],
    "runtime": ["tensorflow", "litert", "onnx", "session", "xla"],
    "long_text": [None, "head_tail", "windows"],
    "compress": [False, True],
    "early_exit": [False, True],
    "lora_rank": [None, 4],
    "saving": [None, "directory", "keras_file", "weights_file"],
}

_WHOLE_TEXT_TASKS = ["tag", "answer", "multiple_choice", "classify_spans"]
REFUSALS = [
    Refusal({"task": _WHOLE_TEXT_TASKS, "long_text": ["head_tail", "windows"]}, "long_text"),
    Refusal(
        {"task": ["embed", *_WHOLE_TEXT_TASKS, "multi_task"], "early_exit": [True]},
        "`early_exit` requires `task=classify`",
    ),
    Refusal({"task": ["regression"], "early_exit": [True]}, "`early_exit` .* regression"),
    Refusal({"family": ["albert"], "compress": [True]}, "family albert share their weights"),
    Refusal({"precision": ["float32"], "runtime": ["session"]}, "runtime session .* float32"),
    Refusal({"precision": ["bfloat16"], "runtime": ["litert", "onnx"]}, "runtime .* bfloat16"),
    Refusal(
        {"precision": ["int8"], "runtime": ["tensorflow", "session", "xla"]}, "runtime .* int8"
    ),
]

# Combinations of more than two levels that have failed. The covering set includes them.
REGRESSION_LEVELS = [
    {"task": "classify", "early_exit": True, "precision": "int8", "runtime": "onnx"},
]
