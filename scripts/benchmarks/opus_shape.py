"""Models of OPUS-MT's shape to time: one that translates, and one with random weights."""

import math

import torch
from torch import nn

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.inference.loading import load_model

# That of opus-mt-en-de. The widths and depths are the paper's, which are the config's defaults.
OPUS_MT = {"vocab_size": 58_101, "activation": "swish", "attention_bias": True, "output_bias": True}
FILLER_BIAS = -20.0  # of the tokens that only fill the vocabulary


def save_untrained(config: VanillaTransformerConfig, like: str, folder: str) -> None:
    """With the search settings of the model `like`, and its vocabulary, filled up to the config's size.

    Untrained weights never end a sentence, so on sources of one length all contenders do the same work.
    """
    torch.manual_seed(0)
    config.vocab_size = max(config.vocab_size, len(load_model(like)[1]))
    save(VanillaTransformerForConditionalGeneration(config), like, folder)


def save(model: VanillaTransformerForConditionalGeneration, like: str, folder: str) -> None:
    trained, tokenizer = load_model(like)
    tokenizer.add_tokens([f"<filler{i}>" for i in range(len(tokenizer), model.config.vocab_size)])
    model.generation_config = trained.generation_config
    for part in (model, tokenizer):
        part.save_pretrained(folder)


@torch.no_grad()
def widened(small: VanillaTransformerForConditionalGeneration, **shape: int) -> nn.Module:
    """A model of OPUS-MT's shape, or of `shape`, that computes what `small` does.

    Each vector is `small`'s, several times over, which layer normalisation leaves as it is. Each head and
    hidden unit is repeated too, and the layers that are added write zeros. It has ReLU, as `small` has, and
    its positions are a table of `small`'s sinusoids. Neither changes the size of any product.
    """
    old = small.config
    kept = ("source_language", "target_language", "directions", "tagged_targets", "placeholders")
    fields = OPUS_MT | {"activation": "relu", "position_encoding": "learned"} | shape
    new = VanillaTransformerConfig(**fields, **{name: getattr(old, name) for name in kept})
    wide, copies = VanillaTransformerForConditionalGeneration(new).eval(), new.d_model // old.d_model
    in_model, in_hidden = torch.arange(new.d_model) % old.d_model, torch.arange(new.d_ff) % old.d_ff
    in_heads = (
        torch.arange(new.num_heads)[:, None] % old.num_heads * old.d_k + torch.arange(new.d_k) % old.d_k
    )
    in_heads = in_heads.flatten()

    def repeat(
        to: nn.Linear, linear: nn.Linear, rows: torch.Tensor, columns: torch.Tensor, by: float = 1
    ) -> None:
        to.weight.copy_(linear.weight[rows][:, columns] * linear.in_features / len(columns) * by)
        to.bias.copy_(0 if linear.bias is None else linear.bias[rows] * by)

    for name in ("encoder", "decoder"):
        source, stack = getattr(small.model, name), getattr(wide.model, name)
        positions = source.positional_encoding.table(torch.arange(new.max_position_embeddings))
        stack.positional_encoding.table.weight.copy_(positions[:, in_model])
        for layer, to in zip(source.layers, stack.layers, strict=False):
            for part, module in layer.named_children():
                into = getattr(to, part)
                if part.endswith("norm"):
                    into.norm.weight.copy_(module.norm.weight[in_model])
                    into.norm.bias.copy_(module.norm.bias[in_model])
                elif part == "feed_forward":
                    repeat(into.w_1, module.w_1, in_hidden, in_model)
                    repeat(into.w_2, module.w_2, in_model, in_hidden)
                else:
                    repeat(into.w_q, module.w_q, in_heads, in_model, math.sqrt(old.d_k / new.d_k))
                    repeat(into.w_k, module.w_k, in_heads, in_model)
                    repeat(into.w_v, module.w_v, in_heads, in_model)
                    repeat(into.w_o, module.w_o, in_model, in_heads)
        for added in stack.layers[len(source.layers) :]:
            for part, module in added.named_modules():
                if part.endswith(("w_o", "w_2")):
                    module.weight.zero_()
        # The last norm's gain and bias move to the very end, so the added layers' norms change nothing.
        last, end = stack.layers[len(source.layers) - 1].feed_forward_norm, stack.layers[-1].feed_forward_norm
        last.norm, end.norm = end.norm, last.norm
    # The embeddings are multiplied by a larger √d_model, and each logit sums several copies.
    tokens = torch.arange(new.vocab_size) % old.vocab_size
    wide.lm_head.weight.copy_(small.lm_head.weight[tokens][:, in_model] / math.sqrt(copies))
    wide.lm_head.bias[old.vocab_size :] = FILLER_BIAS
    for parameter in end.norm.parameters():
        parameter /= math.sqrt(copies)
    return wide
