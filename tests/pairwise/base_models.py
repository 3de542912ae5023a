"""Small random encoders whose features have the unequal scales of pretrained ones."""

import re

import torch
import transformers

from tests.tokenizers import tiny_tokenizers

_SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
}
_FAMILY_SETTINGS = {
    "albert": {"embedding_size": 16},
    "distilbert": {"hidden_dim": 64},
    "electra": {"embedding_size": 16},
    "modernbert": {"local_attention": 32, "classifier_pooling": "mean", "norm_bias": True},
}
# ALBERT's layers share this kernel, so it keeps its scale.
_FIRST_ATTENTION_OUTPUT = re.compile(
    r"\blayers?\.0\.(attention|attn)\.(output\.dense|\w*\.o|out_lin|Wo)\.weight"
)
_OUTLIER_DIMENSIONS, _NEAR_CONSTANT_DIMENSIONS = [3, 20], [7, 12, 25]


def write_base_model(directory, family):
    """Writes an encoder and a tokenizer of `family`, and returns `directory`."""
    tiny_tokenizers.write_tokenizer(
        directory, family if family in tiny_tokenizers.MODEL_TYPES else "bert"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    settings = {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    settings |= _SHAPE | _FAMILY_SETTINGS.get(family, {})
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    model = transformers.AutoModel.from_config(config).requires_grad_(False)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm) and len(module.weight) == config.hidden_size:
            module.weight.log_normal_(0, 0.3)
            module.bias.normal_(0, 0.2)
            module.bias[_OUTLIER_DIMENSIONS] = torch.tensor([4.0, -3.0])
            module.weight[_NEAR_CONSTANT_DIMENSIONS] = 0.002
            module.bias[_NEAR_CONSTANT_DIMENSIONS] = 1.0
    for name, weight in model.named_parameters():
        # After the first layer of MiniLM, the `[CLS]` vector barely depends on the text.
        if _FIRST_ATTENTION_OUTPUT.search(name):
            weight *= 0.002
    model.save_pretrained(directory)
    return directory


def freeze_scales(encoder):
    """Freezes the weights of `encoder` whose scales a high learning rate would equalize."""
    for weight in encoder.weights:
        if len(weight.shape) == 1 or weight.numpy().std() < 0.001:
            weight.trainable = False
