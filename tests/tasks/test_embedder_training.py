"""The texts, losses and metrics of an embedder's training, against sentence-transformers."""

import json

import numpy as np
import pytest
import tensorflow as tf
import torch
from sentence_transformers import SentenceTransformer, util
from sentence_transformers.sentence_transformer import losses

import keras_bert
from keras_bert import InputError
from keras_bert.data.config import DataConfig
from keras_bert.data.packed_dataset import PackedBatchSampler
from keras_bert.tasks.distributed_inference import DistributedModel
from keras_bert.training.config import TrainingConfig
from tests import tiny

PROMPTS = {"query": "where is : ", "document": "the "}
ROWS = [
    ("blue door", "a blue door", "a fine film", "green fig"),
    ("who lived", "ada lived in london", "red kettle", "the river bank"),
    ("plum", "a good plum", "bad date", "london was good"),
]
MARGINS = [[0.4, 6.5], [1.2, 9.1], [-2.0, 3.0]]
COLUMNS = ("query", "positive", "negative_1", "negative_2")
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]


@pytest.fixture
def write_rows(tmp_path):
    def write(rows):
        path = tmp_path / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write


@pytest.fixture(scope="module")
def load_embedder(get_model_directory):
    return lambda **settings: keras_bert.load(get_model_directory("embed"), **settings)


@pytest.fixture(scope="module")
def reference(get_model_directory):
    return SentenceTransformer(str(get_model_directory("embed")))


def read_examples(path, **fields):
    return keras_bert.Embedder.example_reader(DataConfig(**fields)).read(path)


def compute_losses(embedder, examples, batch_size=None):
    """Returns the first batch of `examples`, and the loss of each of its items."""
    dataset = embedder.tokenize_examples(examples)
    batch = PackedBatchSampler(dataset, batch_size or len(examples)).get_batch(0)
    batch = {name: tf.constant(values) for name, values in batch.items()}
    return batch, embedder.create_loss(dataset).compute(
        batch, embedder.forward(batch), None
    ).numpy()


def encode_columns(reference, rows=ROWS, prompts=("", ""), **options):
    return [
        reference.encode(list(texts), prompt=prompts[index > 0], convert_to_tensor=True, **options)
        for index, texts in enumerate(zip(*rows, strict=True))
    ]


def compute_contrastive_loss(reference, columns):
    loss = losses.MultipleNegativesRankingLoss(reference)
    return loss.compute_loss_from_embeddings(columns, None).item()


def get_sequences(dataset):
    sequences = np.split(dataset.ids, dataset.lengths.cumsum()[:-1])
    return [ids.tolist() for ids in sequences]


@pytest.mark.parametrize(
    ("rows", "fields"),
    [
        (RECORDS, {}),
        ([dict(zip("qpab", row, strict=True)) for row in ROWS], {"negative_column": "a,b"}),
        ([{"query": q, "pos": [p], "neg": negatives} for q, p, *negatives in ROWS], {}),
    ],
    ids=["numbered", "selected", "lists"],
)
def test_loss_uses_every_negative(get_task, reference, write_rows, rows, fields):
    if fields:
        fields = fields | {"text_column": "q", "text_pair_column": "p"}
    _, actual = compute_losses(get_task("embed"), read_examples(write_rows(rows), **fields))
    expected = compute_contrastive_loss(reference, encode_columns(reference))
    assert actual.mean() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_loss_ignores_absent_negatives(load_embedder, write_rows, pooling):
    rows = [{"query": q, "pos": p, "neg": rest[:n]} for n, (q, p, *rest) in enumerate(ROWS)]
    embedder = load_embedder(pooling=pooling)
    _, actual = compute_losses(embedder, read_examples(write_rows(rows)))
    candidates = [row["pos"] for row in rows] + [text for row in rows for text in row["neg"]]
    queries = embedder.infer([row["query"] for row in rows])
    logits = torch.tensor(20 * embedder.similarity(queries, embedder.infer(candidates)))
    expected = torch.nn.functional.cross_entropy(logits, torch.arange(3))
    assert actual.mean() == pytest.approx(expected.item(), abs=1e-4)


def test_other_positive_of_query_is_no_negative(get_task, write_rows):
    # Every document answers every query, whichever rows share a batch.
    rows = [{"query": q[0], "positive": p[1]} for q in ROWS for p in ROWS]
    batch, actual = compute_losses(get_task("embed"), read_examples(write_rows(rows)), 4)
    assert all(len(set(column)) > 1 for column in batch["targets"].numpy().T)
    np.testing.assert_allclose(actual, 0, atol=1e-6)


def test_loss_has_prompts_and_size_of_search(load_embedder, reference, write_rows):
    embedder = load_embedder(prompts=PROMPTS, truncate_dim=8)
    _, actual = compute_losses(embedder, read_examples(write_rows(RECORDS)))
    columns = encode_columns(reference, prompts=list(PROMPTS.values()), truncate_dim=8)
    assert actual.mean() == pytest.approx(compute_contrastive_loss(reference, columns), abs=1e-4)


def test_fit_excludes_each_prompt_from_pooling(load_embedder, reference):
    embedder = load_embedder(prompts=PROMPTS, include_prompt=False)
    embedder.compile(jit_compile=False)
    actual = embedder.evaluate([list(row) for row in ROWS], verbose=0)
    reference.set_pooling_include_prompt(False)
    columns = encode_columns(reference, prompts=list(PROMPTS.values()))
    reference.set_pooling_include_prompt(True)
    assert actual == pytest.approx(compute_contrastive_loss(reference, columns), abs=1e-4)


@pytest.mark.parametrize(
    ("default_prompt_name", "expected"),
    [(None, ["where is : a", "the b"]), ("query", ["where is : a", "where is : b"])],
)
def test_default_prompt_makes_scored_pairs_symmetric(
    load_embedder, reference, write_rows, default_prompt_name, expected
):
    embedder = load_embedder(prompts=PROMPTS, default_prompt_name=default_prompt_name)
    path = write_rows([{"text": "a", "text_pair": "b", "score": score} for score in (0.1, 0.9)])
    actual = get_sequences(embedder.tokenize_examples(read_examples(path)))
    assert actual[:2] == reference.tokenizer(expected)["input_ids"]


def test_distillation_reads_single_text_as_query_and_document(load_embedder, reference, write_rows):
    embedder = load_embedder(prompts=PROMPTS)
    examples = embedder.example_reader().read_unlabeled(write_rows([{"text": "a"}]))
    actual = get_sequences(embedder.tokenize_examples(examples, labeled=False))
    assert actual == reference.tokenizer(["where is : a", "the a"])["input_ids"]


def test_default_prompt_of_training_becomes_prompt_of_search(load_embedder, write_rows, tmp_path):
    prompts = {"query": "", "document": "", "topic": "the "}
    embedder = load_embedder(prompts=prompts, default_prompt_name="topic")
    embedder.adapt_to_examples(read_examples(write_rows(RECORDS)))
    embedder.save_weights(tmp_path / "model.weights.h5")
    restored = load_embedder(prompts=prompts, default_prompt_name="topic")
    restored.load_weights(tmp_path / "model.weights.h5")
    assert restored.metadata.settings["prompts"] == dict.fromkeys(prompts, "the ")


@pytest.mark.parametrize("negative_count", [1, 2])
@pytest.mark.parametrize("similarity", ["cosine", "dot"])
def test_margin_loss_matches_reference(
    load_embedder, reference, write_rows, similarity, negative_count
):
    margins = np.array(MARGINS, np.float32)[:, :negative_count]
    rows = [row[: 2 + negative_count] for row in ROWS]
    path = write_rows(
        dict(zip(COLUMNS, row, strict=False)) | {"label": label.squeeze().tolist()}
        for row, label in zip(rows, margins, strict=True)
    )
    _, actual = compute_losses(load_embedder(similarity_fn_name=similarity), read_examples(path))
    loss = losses.MarginMSELoss(reference)
    if similarity == "cosine":
        scale = float(np.sqrt(np.mean(margins**2))) / 0.3
        loss.similarity_fct = lambda a, b: scale * util.pairwise_cos_sim(a, b)
    columns = encode_columns(reference, rows)
    expected = loss.compute_loss_from_embeddings(columns, torch.tensor(margins))
    assert actual.mean() == pytest.approx(expected.item(), rel=1e-3)


class FixedEmbedder:
    """Returns given vectors for texts with their prompts."""

    def __init__(self, metadata, vectors):
        self.metadata, self._vectors = metadata, vectors

    def infer(self, texts, pairs=None, prompt_name=None):
        prompt = self.metadata.settings["prompts"].get(prompt_name, "")
        return [{"embedding": self._vectors[prompt + text]} for text in texts]


def evaluate_vectors(embedder, vectors, path):
    return keras_bert.evaluate(model=FixedEmbedder(embedder.metadata, vectors), eval_file=path)


def test_evaluate_accepts_any_positive_of_query(get_task, write_rows):
    vectors = {"a": [1, 0], "a1": [1, 0.1], "a2": [1, 0.2], "b": [0, 1], "b1": [0, 1], "b2": [1, 2]}
    path = write_rows({"query": text[0], "positive": text} for text in ("a1", "a2", "b1", "b2"))
    metrics = evaluate_vectors(get_task("embed"), vectors, path)
    assert (metrics["accuracy"], metrics["mrr"]) == (1, 1)


@pytest.mark.parametrize(("similarity", "expected"), [("cosine", 1), ("dot", 0.5)])
def test_evaluate_ranks_as_search_does(load_embedder, write_rows, similarity, expected):
    embedder = load_embedder(prompts=PROMPTS, similarity_fn_name=similarity)
    vectors = {"where is : a": [1, 0], "the b": [1, 0], "the c": [3, 3]}
    path = write_rows([{"query": "a", "positive": "b", "negative": "c"}])
    assert evaluate_vectors(embedder, vectors, path)["mrr"] == expected


def test_evaluate_correlates_margins(get_task, write_rows):
    vectors = {"a": [1, 0], "b": [1, 0], "1": [1, 1], "2": [1, 2], "3": [1, 3]}
    path = write_rows(
        {"query": "a", "positive": "b", "negative": n, "margin": int(n) / 2} for n in "123"
    )
    assert evaluate_vectors(get_task("embed"), vectors, path)["spearman"] == pytest.approx(1)


@pytest.mark.integration
def test_finetune_trains_on_lists_with_xla(get_model_directory, write_rows, tmp_path):
    rows = [
        {"query": q, "pos": [p, "the door"], "neg": rest[:n]}
        for n, (q, p, *rest) in enumerate(ROWS)
    ]
    path = write_rows(rows)
    model, output_directory = get_model_directory("embed"), tmp_path / "output"
    keras_bert.finetune(
        model=model, train_file=path, output_dir=output_directory, num_train_steps=8, xla=True
    )
    before, after = (
        compute_losses(keras_bert.load(name), read_examples(path))[1].mean()
        for name in (model, output_directory)
    )
    assert after < before


def test_gradient_accumulation_is_refused_for_in_batch_negatives(
    get_model_directory, load_embedder, write_rows, tmp_path
):
    with pytest.raises(InputError, match="`gradient_accumulation_steps` must be 1"):
        keras_bert.finetune(
            model=get_model_directory("embed"),
            train_file=write_rows(RECORDS),
            output_dir=tmp_path / "output",
            gradient_accumulation_steps=2,
            num_train_steps=1,
            xla=False,
        )
    with pytest.raises(InputError, match="`gradient_accumulation_steps` must be 1"):
        load_embedder().fit([list(row[:2]) for row in ROWS], gradient_accumulation_steps=2)


def test_gradient_accumulation_is_refused_for_teacher_with_other_size(
    get_model_directory, load_embedder, tmp_path
):
    load_embedder(pooling="mean+max").save_pretrained(tmp_path / "teacher")
    (tmp_path / "texts.txt").write_text("\n".join(ROWS[0]))
    with pytest.raises(InputError, match="`teacher` with another vector size"):
        keras_bert.finetune(
            model=get_model_directory("embed"),
            teacher=tmp_path / "teacher",
            pooling="mean",
            train_file=tmp_path / "texts.txt",
            output_dir=tmp_path / "output",
            gradient_accumulation_steps=2,
        )


def test_finetune_refuses_prompt_name_that_no_text_gets(load_embedder, write_rows, tmp_path):
    load_embedder(prompts=PROMPTS).save_pretrained(tmp_path / "model")
    paths = {"model": tmp_path / "model", "output_dir": tmp_path / "output"}
    with pytest.raises(InputError, match="`prompt_name` has no effect"):
        keras_bert.finetune(train_file=write_rows(RECORDS), prompt_name="query", **paths)


def test_validation_on_training_devices_has_prompts(load_embedder, reference):
    embedder, texts = load_embedder(prompts=PROMPTS), list(ROWS[0])
    model = DistributedModel(embedder, TrainingConfig(xla=False), tf.distribute.get_strategy())
    actual = tiny.get_column(model.infer(texts, prompt_name="query"), "embedding")
    np.testing.assert_allclose(actual, reference.encode(texts, prompt=PROMPTS["query"]), atol=1e-4)
