from keras_bert import search

TEXTS = ["blue door", "a fine film", "ada lived in london", "the river bank", "北京在住"]
DOCUMENTS = [search.Document(f"d{index}", text) for index, text in enumerate(TEXTS)]


def get_ids(hits):
    return [hit["id"] for hit in hits]


def find_ids(index_dir, *queries):
    """Returns the ids that BM25 finds for each query."""
    return list(map(get_ids, search.Index(index_dir).search(queries, mode="bm25")))
