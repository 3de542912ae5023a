"""The vector index: exact up to `MAX_EXACT_VECTORS`, and an inverted file above that."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import faiss
import numpy as np

MAX_EXACT_VECTORS = 50_000
_TRAINING_VECTORS_PER_CLUSTER = 40
_MAX_PROBED_CLUSTERS = 100
# sentence-transformers' similarity functions. For `cosine`, the vectors are normalized first.
_METRICS = {
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "dot": faiss.METRIC_INNER_PRODUCT,
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
}


def build_index(
    read_batches: Callable[[], Iterable[np.ndarray]], count: int, dimension: int, similarity: str
) -> faiss.Index:
    """Builds an index of vectors.

    Args:
        read_batches: Returns an iterable over all vectors, in `[batch_size, dimension]` arrays.
            It may be called twice.
        count: The number of vectors.
        dimension: The size of each vector.
        similarity: `cosine`, `dot`, `euclidean` or `manhattan`. faiss's quantized index lacks the
            last, so that is always exact.

    Returns:
        A faiss index whose ids are the positions of the vectors.
    """
    if count <= MAX_EXACT_VECTORS or similarity == "manhattan":
        index = faiss.index_factory(dimension, "Flat", _METRICS[similarity])
    else:
        cluster_count = 2 * math.isqrt(count)
        index = faiss.index_factory(dimension, f"IVF{cluster_count},SQfp16", _METRICS[similarity])
        fraction = cluster_count * _TRAINING_VECTORS_PER_CLUSTER / count
        generator = np.random.default_rng(0)
        samples = [batch[generator.random(len(batch)) < fraction] for batch in read_batches()]
        index.train(np.concatenate(samples))
        probed_count = min(math.ceil(cluster_count / 10), _MAX_PROBED_CLUSTERS)
        faiss.extract_index_ivf(index).nprobe = probed_count
    for batch in read_batches():
        index.add(batch)
    return index


def write_index(index: faiss.Index, path: Path) -> None:
    """Writes `index` to `path`, or raises `OSError`."""
    # With a file name, faiss only prints an error that occurs when it closes the file.
    with path.open("wb") as file:
        writer = faiss.PyCallbackIOWriter(file.write)  # type: ignore[attr-defined]
        faiss.write_index(index, writer)


def find_nearest(
    index: faiss.Index, vector: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids of up to `count` vectors and their similarities, best first.

    As in sentence-transformers, the similarity for a distance is the negated distance.
    """
    [values], [ids] = index.search(vector[None], count)
    values, ids = values[ids >= 0], ids[ids >= 0]
    if index.metric_type == faiss.METRIC_L2:
        values = np.sqrt(np.maximum(values, 0))
    return ids, values if index.metric_type == faiss.METRIC_INNER_PRODUCT else -values


def find_most_similar(vectors: np.ndarray, vector: np.ndarray, similarity: str) -> int:
    """Returns the row of `vectors` that is most similar to `vector`."""
    return int(faiss.knn(vector[None], vectors, 1, _METRICS[similarity])[1][0, 0])


def stack_embeddings(records: Iterable[dict], similarity: str) -> np.ndarray:
    """Returns `records` as a float32 matrix, with unit rows if `similarity` is `cosine`."""
    vectors = np.array([record["embedding"] for record in records], np.float32)
    if similarity == "cosine":
        faiss.normalize_L2(vectors)
    return vectors
