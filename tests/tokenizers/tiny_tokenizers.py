"""Small tokenizers of every supported class, written by transformers, which is their reference."""

import functools
import io
import json
import string

import sentencepiece
import tokenizers
import transformers
from sentencepiece import sentencepiece_model_pb2

CORPUS = [
    "the quick brown fox jumps over the lazy dog , and THE QUICK BROWN FOX sleeps in New York .",
    'Émile paid five euros for the café in Zürich ; she said " covid is over " today ...',
    "北京 is a city , and 東京 is another . def main ( ) :    return x_1 + y [ 0 ]",
    " ".join(string.ascii_letters + string.digits + string.punctuation),
]
MODEL_TYPES = ("bert", "mpnet", "roberta", "modernbert", "albert", "xlm-roberta", "camembert")
BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ROBERTA_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def write_tokenizer(directory, model_type, added_tokens=(), special_tokens=()):
    """Writes the tokenizer and `config.json` of a `model_type` to `directory`, and returns it."""
    tokenizer = _create_tokenizer(model_type)
    tokenizer.add_tokens(list(added_tokens))
    tokenizer.add_special_tokens({"extra_special_tokens": list(special_tokens)}, False)
    tokenizer.save_pretrained(directory)
    transformers.AutoConfig.for_model(model_type).save_pretrained(directory)
    return directory


def update_json(path, changes):
    """Sets the dotted keys of `changes` in a JSON file. The value `...` removes a key."""
    document = json.loads(path.read_text()) if path.exists() else {}
    for dotted_key, value in changes.items():
        *parents, key = dotted_key.split(".")
        node = functools.reduce(lambda node, name: node[name], parents, document)
        node.pop(key, None)
        if value is not ...:
            node[key] = value
    path.write_text(json.dumps(document))


def _create_tokenizer(model_type):
    if model_type in ("bert", "mpnet"):
        words = sorted({word for line in CORPUS for word in (line + " " + line.lower()).split()})
        subwords = [*words, *"北京東", "cafe", *(f"##{c}" for c in string.ascii_letters + "éü01")]
        if model_type == "bert":
            return transformers.BertTokenizer(vocab=_assign_ids([*BERT_TOKENS, *subwords]))
        return transformers.MPNetTokenizer(vocab=_assign_ids([*ROBERTA_TOKENS, "[UNK]", *subwords]))
    if model_type in ("roberta", "modernbert"):
        subwords, merges = _train_bpe()
        if model_type == "roberta":
            vocabulary = _assign_ids([*ROBERTA_TOKENS, *subwords])
            return transformers.RobertaTokenizer(vocab=vocabulary, merges=merges)
        return _create_modernbert_tokenizer(subwords, merges)
    pieces, charsmap = _train_unigram()
    tokenizer_class, special_tokens = {
        "albert": (transformers.AlbertTokenizer, ["<pad>", "<unk>", *BERT_TOKENS[2:]]),
        "xlm-roberta": (transformers.XLMRobertaTokenizer, ROBERTA_TOKENS),
        "camembert": (
            transformers.CamembertTokenizer,
            [
                "<s>NOTUSED",
                "<pad>",
                "</s>NOTUSED",
                "<unk>",
                "<unk>NOTUSED",
                "<s>",
                "</s>",
                "<mask>",
            ],
        ),
    }[model_type]
    vocabulary = [(token, 0.0) for token in special_tokens] + pieces
    return tokenizer_class(vocab=vocabulary, _spm_precompiled_charsmap=charsmap)


def _create_modernbert_tokenizer(subwords, merges):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(_assign_ids(subwords), merges))
    backend.normalizer = tokenizers.normalizers.NFC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.add_tokens([" " * count for count in (4, 3, 2)])
    backend.add_special_tokens([*BERT_TOKENS[:4], tokenizers.AddedToken("[MASK]", lstrip=True)])
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B [SEP]",
        special_tokens=[(token, backend.token_to_id(token)) for token in ("[CLS]", "[SEP]")],
    )
    roles = {f"{token[1:-1].lower()}_token": token for token in BERT_TOKENS}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def _assign_ids(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


@functools.cache
def _train_bpe():
    backend = tokenizers.ByteLevelBPETokenizer()
    backend.train_from_iterator(CORPUS * 2, vocab_size=400, show_progress=False)
    model = json.loads(backend.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(m) for m in model["merges"]]


@functools.cache
def _train_unigram():
    output = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=output,
        vocab_size=140,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    model = sentencepiece_model_pb2.ModelProto.FromString(output.getvalue())
    # Distinct scores, so that no two segmentations tie.
    pieces = [(p.piece, p.score - 0.001 * i**0.5) for i, p in enumerate(model.pieces[3:])]
    return pieces, model.normalizer_spec.precompiled_charsmap
