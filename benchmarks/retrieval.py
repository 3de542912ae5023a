"""Times indexing SciFact beside sentence-transformers, and searching a million vectors."""

import itertools
import tempfile
import time
from pathlib import Path

import faiss
import harness
import numpy as np
import processes
import sentence_transformers
from absl import flags

import keras_bert
from keras_bert import export, search
from keras_bert.search import passages, vector_index

QUERY_COUNT, CHUNK_COUNT = 200, 20

MODEL = flags.DEFINE_string("model", harness.MINILM, "An embedding model.")
PRECISIONS = flags.DEFINE_list("precisions", ["bfloat16", "int8"], "Exports to time as well.")
DOCUMENT_COUNT = flags.DEFINE_integer("documents", 500, "How many of SciFact's 5,183 to index.")
VECTOR_COUNT = flags.DEFINE_integer("vectors", 1_000_000, "The size of the large index, or 0.")


def measure_indexing(scratch: Path) -> np.ndarray:
    """Prints the indexing times, and returns the peer's passage vectors."""
    corpus = search.read_documents(harness.get_data_path("scifact"))
    documents = list(itertools.islice(corpus, DOCUMENT_COUNT.value))
    models = {"float32": keras_bert.load(MODEL.value, "embed")}
    for precision in harness.filter_precisions(PRECISIONS.value):
        flag_values = {"model": MODEL.value, "task": "embed", "precision": precision}
        processes.run_command("export", **flag_values, output_dir=scratch / precision)
        models[precision] = export.load(scratch / precision)

    split_documents = passages.split_documents(models["float32"], documents, "")
    texts = [passage.text for document in split_documents for passage in document]
    peer = sentence_transformers.SentenceTransformer(MODEL.value)
    for embed in (peer.encode, *(model.infer for model in models.values())):
        embed(["A short text."] * 32)  # Loading and tracing are not timed.
    start_time = time.perf_counter()
    vectors = peer.encode(texts)
    peer_seconds = time.perf_counter() - start_time
    harness.print_header(f"{len(texts):,} passages", "Seconds", "Speedup")
    harness.print_row("sentence-transformers: the vectors alone", peer_seconds, "")
    for precision, model in models.items():
        start_time = time.perf_counter()
        search.add_documents(scratch / f"{precision}-index", documents, model)
        seconds = time.perf_counter() - start_time
        speedup = f"{peer_seconds / seconds:.2f}x"
        harness.print_row(f"keras_bert, {precision}: the whole index", seconds, speedup)
    return vectors


def measure_large_index(real_vectors: np.ndarray) -> None:
    """Uses noisy mixtures of `real_vectors`, because embedding a million texts takes hours."""
    generator, dimension = np.random.default_rng(0), real_vectors.shape[1]

    def sample_vectors(count: int) -> np.ndarray:
        vectors = generator.standard_normal((count, dimension), np.float32) * 0.02
        for weight in (1, 0.6, 0.4):
            vectors += real_vectors[generator.integers(len(real_vectors), size=count)] * weight
        faiss.normalize_L2(vectors)
        return vectors

    chunks = [sample_vectors(VECTOR_COUNT.value // CHUNK_COUNT) for _ in range(CHUNK_COUNT)]
    queries = sample_vectors(QUERY_COUNT)
    start_time = time.perf_counter()
    index = vector_index.build_index(lambda: chunks, VECTOR_COUNT.value, dimension, "cosine")
    search_time = time.perf_counter()
    actual = [index.search(query[None], 10)[1][0] for query in queries]
    milliseconds = (time.perf_counter() - search_time) / QUERY_COUNT * 1000
    _, expected = faiss.knn(queries, np.concatenate(chunks), 10, faiss.METRIC_INNER_PRODUCT)
    recall = float(np.mean([np.isin(*pair).mean() for pair in zip(expected, actual, strict=True)]))
    harness.print_header("Vectors", "Building, s", "Recall@10", "A query, ms")
    harness.print_row(f"{VECTOR_COUNT.value:,}", search_time - start_time, recall, milliseconds)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        vectors = measure_indexing(Path(scratch))
    if VECTOR_COUNT.value:
        measure_large_index(vectors)


if __name__ == "__main__":
    harness.run_benchmark(main, model=harness.TINY, precisions=[], documents=20, vectors=2000)
