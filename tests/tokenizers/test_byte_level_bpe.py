import tokenizers

from keras_bert.tokenizers.byte_level_bpe import BytePairTokenizer


def test_word_that_spells_unreachable_token_follows_merges():
    merges = [("b", "c"), ("a", "b"), ("c", "d"), ("ab", "cd")]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *"abcdĠ", *map("".join, merges)]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    reference = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    reference.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    assert reference.encode("abcd").tokens == ["a", "bc", "d"]

    texts = ["abcd", "", "ab abcd  abcd", "x", "cdxa", "ab"]  # The vocabulary lacks "x".
    actual = BytePairTokenizer(reference.to_str()).encode(texts).to_list()
    assert actual == [encoding.ids for encoding in reference.encode_batch(texts)]
