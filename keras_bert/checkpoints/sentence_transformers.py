"""Reads and writes the files in which sentence-transformers describes a model."""

from __future__ import annotations

from typing import Any

from keras_bert.checkpoints.sentence_transformers_keys import (
    POOLING_KEYS,
    SIMILARITY_FUNCTIONS,
    check_keys,
    check_model_keys,
)
from keras_bert.checkpoints.tokenizer_definition import make_unsupported_error
from keras_bert.utils.errors import InputError

MODEL_FILE = "config_sentence_transformers.json"
_TRANSFORMER_FILE = "sentence_bert_config.json"
# sentence-transformers reads the first of these that exists.
_TRANSFORMER_FILES = [
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
JSON_FILES = ("modules.json", MODEL_FILE, *_TRANSFORMER_FILES)

POOLER = "pooler"  # The pooling of a model that returns the encoder's `pooler_output`.
# The PyTorch class of each supported activation, by its name in `keras.activations`.
ACTIVATION_CLASSES = {
    "linear": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu": "torch.nn.modules.activation.GELU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
    "silu": "torch.nn.modules.activation.SiLU",
}
# For each `transformer_task`: the output of the model, and its name among the module's features.
_TRANSFORMER_OUTPUTS = {
    "feature-extraction": ("last_hidden_state", "token_embeddings"),
    "sequence-classification": ("logits", "scores"),
}


def get_transformer_config(json_files: dict[str, Any]) -> dict[str, Any]:
    """Returns the Transformer module's config in `json_files`; empty without `modules.json`."""
    if "modules.json" not in json_files:
        return {}
    config = dict(next(filter(None, map(json_files.get, _TRANSFORMER_FILES)), {}))
    if "tokenizer_args" in config:
        config["processor_kwargs"] = config.pop("tokenizer_args")
    return config


def list_dense_paths(json_files: dict[str, Any]) -> list[str]:
    """Returns the subdirectory of each Dense module in `json_files`, in order."""
    modules = json_files.get("modules.json", [])
    return [module["path"] for module in modules if _get_module_type(module) == "Dense"]


def is_cross_encoder(json_files: dict[str, Any]) -> bool:
    """Returns whether `json_files` describe the modules of a `CrossEncoder`."""
    model_type = json_files.get(MODEL_FILE, {}).get("model_type")
    return "modules.json" in json_files and model_type == "CrossEncoder"


def check_modules(name: str, json_files: dict[str, Any]) -> None:
    """Refuses the saves whose model is not the one that a top-level `config.json` describes.

    Args:
        name: The model's name, for error messages.
        json_files: The model's parsed JSON files, by path.
    """
    modules = json_files.get("modules.json", [])
    module_types = [_get_module_type(module) for module in modules]
    is_root_transformer = module_types[:1] == ["Transformer"] and not modules[0]["path"]
    if is_cross_encoder(json_files) and module_types != ["Transformer"]:
        raise InputError(
            f"{name}: a CrossEncoder of the modules {', '.join(module_types)} is not supported; "
            "it must be one Transformer with a sequence classification head."
        )
    if modules and not is_root_transformer and "config.json" not in json_files:
        raise InputError(
            f"{name}: the module {module_types[0]} in {modules[0]['path'] or '.'}/ of modules.json "
            "is not supported; the first module must be a Transformer in the model's directory."
        )


def read_cross_encoder_settings(name: str, json_files: dict[str, Any]) -> dict[str, Any]:
    """Returns the `prompt` and `max_length` that a `CrossEncoder` stores, if any.

    `name` and `json_files` are as in `read_settings`.
    """
    if not is_cross_encoder(json_files):
        return {}
    config = json_files[MODEL_FILE]
    try:
        check_model_keys("CrossEncoder", MODEL_FILE, config)
        settings = _read_transformer_config(json_files, "sequence-classification")
        prompts, prompt_name = config.get("prompts") or {}, config.get("default_prompt_name")
        if prompt_name is not None and prompt_name not in prompts:
            raise make_unsupported_error(MODEL_FILE, "default_prompt_name", prompt_name)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return settings | ({"prompt": prompts[prompt_name]} if prompts.get(prompt_name) else {})


def create_cross_encoder_files(prompt: str) -> dict[str, Any]:
    """Returns the JSON files, by path, of a `CrossEncoder` whose default prompt is `prompt`."""
    task = "sequence-classification"
    output_name, feature_name = _TRANSFORMER_OUTPUTS[task]
    return {
        "modules.json": [_create_module_entry(0, "Transformer")],
        _TRANSFORMER_FILE: {
            "transformer_task": task,
            "modality_config": _create_modality_config(output_name),
            "module_output_name": feature_name,
        },
        MODEL_FILE: {
            "model_type": "CrossEncoder",
            "prompts": {"default": prompt},
            "default_prompt_name": "default",
        },
    }


def read_settings(name: str, json_files: dict[str, Any]) -> dict[str, Any]:
    """Returns the `Embedder` arguments that give the vectors of sentence-transformers.

    Args:
        name: The model's name, for error messages.
        json_files: The model's parsed JSON files, by path.

    Raises:
        InputError: If a setting changes the vectors and is not implemented.
    """
    config = json_files.get(MODEL_FILE, {})
    model_type = config.get("model_type", "SentenceTransformer")
    # sentence-transformers applies mean pooling to the encoder of both.
    if "modules.json" not in json_files or is_cross_encoder(json_files):
        return {}
    try:
        if model_type != "SentenceTransformer":
            raise make_unsupported_error(MODEL_FILE, "model_type", model_type)
        check_model_keys(model_type, MODEL_FILE, config)
        settings = _read_transformer_config(json_files, "feature-extraction")
        settings |= _read_modules(json_files, has_pooler=settings.get("pooling") == POOLER)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    if config.get("similarity_fn_name") in SIMILARITY_FUNCTIONS:
        settings["similarity_fn_name"] = config["similarity_fn_name"]
    if config.get("prompts"):
        settings["prompts"] = {key: text or "" for key, text in config["prompts"].items()}
    keys = ("default_prompt_name", "truncate_dim")
    return settings | {key: config[key] for key in keys if config.get(key) is not None}


def create_files(settings: dict[str, Any], hidden_size: int, max_length: int) -> dict[str, Any]:
    """Returns the JSON files, by path, in the oldest format that can express the settings.

    Args:
        settings: All `Embedder` arguments that `read_settings` may return, except `max_length`.
        hidden_size: The size of the encoder's token vectors.
        max_length: The length limit.
    """
    transformer: dict[str, Any] = {"max_seq_length": max_length, "do_lower_case": False}
    modes = settings["pooling"].split("+")
    modules: list[tuple[str, dict[str, Any] | None]] = [("Transformer", None)]
    if modes == [POOLER]:
        transformer["modality_config"] = _create_modality_config("pooler_output")
        transformer["module_output_name"] = "sentence_embedding"
    else:
        pooling: dict[str, Any] = {"word_embedding_dimension": hidden_size}
        if modes == [mode for mode in POOLING_KEYS if mode in modes]:
            pooling |= {key: mode in modes for mode, key in POOLING_KEYS.items()}
        else:
            pooling["pooling_mode"] = modes
        if not settings["include_prompt"]:
            pooling["include_prompt"] = False
        modules.append(("Pooling", pooling))
    size = hidden_size * len(modes)
    for dense in settings["dense_modules"]:
        config = {
            "in_features": size,
            "out_features": dense["units"],
            "bias": dense["use_bias"],
            "activation_function": ACTIVATION_CLASSES[dense["activation"]],
        }
        modules.append(
            ("Dense", config | ({"use_residual": True} if dense["use_residual"] else {}))
        )
        size = dense["units"]
    modules += [("Normalize", None)] * settings["normalize"]

    keys = ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
    model_config = {key: settings[key] for key in keys if settings[key] is not None}
    files: dict[str, Any] = {
        "modules.json": [],
        _TRANSFORMER_FILE: transformer,
        MODEL_FILE: model_config,
    }
    for index, (module_type, module_config) in enumerate(modules):
        files["modules.json"].append(entry := _create_module_entry(index, module_type))
        if module_config is not None:
            files[f"{entry['path']}/config.json"] = module_config
    return files


def _create_module_entry(index: int, module_type: str) -> dict[str, Any]:
    path = f"{index}_{module_type}" if index else ""
    class_name = f"sentence_transformers.models.{module_type}"
    return {"idx": index, "name": str(index), "path": path, "type": class_name}


def _get_module_type(module: dict[str, Any]) -> str:
    """Returns the class name of a built-in `module`, or the full name of a custom one."""
    is_built_in = module["type"].startswith("sentence_transformers.")
    return module["type"].rpartition(".")[2] if is_built_in else module["type"]


def _create_modality_config(output_name: str) -> dict[str, Any]:
    return {"text": {"method": "forward", "method_output_name": output_name}}


def _read_transformer_config(json_files: dict[str, Any], expected_task: str) -> dict[str, Any]:
    """Returns the `max_length` and `pooling` of a Transformer module for `expected_task`."""
    config = get_transformer_config(json_files)
    check_keys("Transformer", _TRANSFORMER_FILE, config)
    if (task := config.get("transformer_task", expected_task)) != expected_task:
        raise make_unsupported_error(_TRANSFORMER_FILE, "transformer_task", task)

    settings: dict[str, Any] = {}
    if modalities := config.get("modality_config"):
        outputs = (modalities, config.get("module_output_name"))
        output_name, feature_name = _TRANSFORMER_OUTPUTS[task]
        pooler_outputs = (_create_modality_config("pooler_output"), "sentence_embedding")
        if task == "feature-extraction" and outputs == pooler_outputs:
            settings["pooling"] = POOLER
        elif outputs != (_create_modality_config(output_name), feature_name):
            raise make_unsupported_error(_TRANSFORMER_FILE, "modality_config", modalities)

    processing = config.get("processing_kwargs") or {}
    options = (processing.get("text") or {}) | (processing.get("common") or {})
    for key, value in options.items():
        is_default = (key, value) in (
            ("truncation", True),
            ("truncation", "longest_first"),
            ("add_special_tokens", True),
            ("padding_side", "right"),
        )
        if not is_default and key not in ("max_length", "padding", "pad_to_multiple_of"):
            raise make_unsupported_error(_TRANSFORMER_FILE, f"processing_kwargs.{key}", value)
    max_length = (
        options.get("max_length")
        or (config.get("processor_kwargs") or {}).get("model_max_length")
        or config.get("max_seq_length")
    )
    return settings | ({"max_length": max_length} if max_length else {})


def _read_modules(json_files: dict[str, Any], has_pooler: bool) -> dict[str, Any]:
    """Returns the settings of any Pooling, Dense and Normalize modules in `json_files`."""
    modules = json_files["modules.json"]
    module_types = [_get_module_type(module) for module in modules]
    expected = ["Transformer"] if has_pooler else ["Transformer", "Pooling"]
    expected += ["Dense"] * module_types.count("Dense")
    if module_types not in (expected, [*expected, "Normalize"]):
        raise make_unsupported_error("modules.json", "modules", module_types)
    if modules[0]["path"]:
        raise make_unsupported_error("modules.json", "path", modules[0]["path"])

    settings: dict[str, Any] = {"normalize": module_types[-1] == "Normalize"}
    for module, module_type in zip(modules[1:], module_types[1:], strict=True):
        path = f"{module['path']}/config.json"
        if path not in json_files and module_type != "Normalize":
            raise InputError(f"{path} is missing, which modules.json names.")
        config = json_files.get(path, {})
        check_keys(module_type, path, config)
        for key in ("module_input_name", "module_output_name"):
            if config.get(key) not in (None, "sentence_embedding"):
                raise make_unsupported_error(path, key, config[key])
        if module_type == "Pooling":
            settings |= _read_pooling_config(path, config)
        elif module_type == "Dense":
            settings.setdefault("dense_modules", []).append(_read_dense_config(path, config))
    return settings


def _read_pooling_config(path: str, config: dict[str, Any]) -> dict[str, Any]:
    modes = config.get("pooling_mode") or [m for m, key in POOLING_KEYS.items() if config.get(key)]
    modes = [modes] if isinstance(modes, str) else modes or ["mean"]
    if not set(modes) <= set(POOLING_KEYS):
        raise make_unsupported_error(path, "pooling_mode", modes)
    return {"pooling": "+".join(modes), "include_prompt": config.get("include_prompt", True)}


def _read_dense_config(path: str, config: dict[str, Any]) -> dict[str, Any]:
    class_name = config.get("activation_function", ACTIVATION_CLASSES["tanh"])
    for activation, full_name in ACTIVATION_CLASSES.items():
        if class_name in (full_name, f"torch.nn.{full_name.rpartition('.')[2]}"):
            return {
                "units": config["out_features"],
                "activation": activation,
                "use_bias": config.get("bias", True),
                "use_residual": config.get("use_residual", False),
            }
    raise make_unsupported_error(path, "activation_function", class_name)
