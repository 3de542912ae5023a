import numpy as np
import pytest
import torch

from keras_bert import InputError
from keras_bert.models import conversion
from tests.models import references


@pytest.mark.parametrize(
    ("model_type", "list_name"),
    [("bert", "encoder.layer"), ("distilbert", "transformer.layer"), ("modernbert", "layers")],
)
def test_select_layers_keeps_first_and_last_layer(tmp_path, model_type, list_name):
    directory = references.write_model(tmp_path, model_type, num_hidden_layers=3)
    reference = references.load_reference(directory)
    del reference.get_submodule(list_name)[1]
    expected = reference(torch.tensor(references.TOKEN_IDS[:1]).long())[0].detach()
    encoder = conversion.build_encoder(
        conversion.select_layers(conversion.read_checkpoint(directory), 2)
    )
    actual = encoder({"input_word_ids": references.TOKEN_IDS[:1]})["sequence_output"]
    np.testing.assert_allclose(actual, expected, atol=5e-5)


def test_extend_vocabulary_averages_pieces_of_new_token(get_family_directory, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join([*references.VOCABULARY, "filming"]), "utf-8")
    directory = get_family_directory("bert", "masked_lm")
    checkpoint = conversion.read_checkpoint(directory, vocab_file=str(tmp_path / "vocab.txt"))
    piece_ids = [references.VOCABULARY.index(piece) for piece in ("film", "##ing")]
    for key in ("bert.embeddings.word_embeddings.weight", "cls.predictions.bias"):
        rows = checkpoint.weights[key]
        np.testing.assert_allclose(rows[-1], rows[piece_ids].mean(0))


def test_extend_vocabulary_refuses_other_tokens(get_family_directory, tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(references.VOCABULARY[::-1]), "utf-8")
    with pytest.raises(InputError, match="does not begin with the tokens"):
        conversion.read_checkpoint(
            get_family_directory("bert"), vocab_file=str(tmp_path / "vocab.txt")
        )


def test_new_modernbert_head_keeps_pretrained_transform(get_family_directory):
    directory = get_family_directory("modernbert", "masked_lm")
    head = references.Model.load(directory, "tagger", keep_output=False).head
    expected = references.load_reference(directory, "masked_lm").head.dense.weight.detach()
    np.testing.assert_array_equal(head.transform.kernel, expected.T)
