"""keras-bert index --model=MODEL --input_file=CORPUS --index_dir=DIRECTORY

Indexes a corpus by keywords and by vectors. On an existing index, it adds new documents, and
replaces those with the same id or from the same file.
"""

import dataclasses

from absl import flags

from keras_bert import search
from keras_bert.commands import console, flag_definitions
from keras_bert.data.config import CORPUS_FIELDS, DataConfig
from keras_bert.search.config import IndexConfig
from keras_bert.tasks.embedding.config import EmbedderSettings
from keras_bert.tasks.flags import list_other_flags
from keras_bert.utils.config_fields import REQUIRED, Config, define_field
from keras_bert.workflows.model_config import InferenceConfig


@dataclasses.dataclass(frozen=True)
class PathConfig(Config):
    input_file: str = define_field(REQUIRED, "Text files, tables, or a BEIR directory.")
    index_dir: str = define_field(REQUIRED, "The index's directory, on a local disk.")


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_definitions.define_flags(flag_values, PathConfig)
    flag_definitions.define_flags(flag_values, IndexConfig)
    flag_definitions.define_flags(
        flag_values, InferenceConfig, exclude=list_other_flags(EmbedderSettings)
    )
    fields = (*CORPUS_FIELDS, "id_column")
    flag_definitions.define_flags(flag_values, DataConfig, "Data", include=fields)


def run(options: flags.FlagValues, _: list[str]) -> None:
    from keras_bert.data import streams
    from keras_bert.workflows import model_loading, retrieval

    paths = flag_definitions.read_config(options, PathConfig)
    data_config = flag_definitions.read_config(options, DataConfig)
    streams.find_files(paths.input_file)  # Fails on a mistyped path before the model is loaded.
    model_config = flag_definitions.read_config(options, InferenceConfig)
    model_config = retrieval.resolve_embedder(paths.index_dir, model_config, is_update=True)
    model_options = model_config.get_specified_fields()
    counts = search.add_documents(
        paths.index_dir,
        search.read_documents(paths.input_file, data_config, exclude=[paths.index_dir]),
        model_loading.open_model(model_config),
        model_options.pop("model"),
        model_options,
        **flag_definitions.get_specified_flags(options, IndexConfig),
    )
    console.emit(counts)
