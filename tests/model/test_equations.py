"""The network against references that share no code with it."""

import math

import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.testing import assert_close

from vanilla_transformer.layers import Sinusoids


def sinusoids(length, d_model):
    rows = [
        [wave(p / 10000 ** (2 * i / d_model)) for i in range(d_model // 2) for wave in (math.sin, math.cos)]
        for p in range(length)
    ]
    return torch.tensor(rows, dtype=torch.float64)


def in_pytorch_names(layer):
    """Our layer's own tensors, so that the reference's gradients arrive at our parameters."""
    weights, norms = {}, []
    for theirs, name in [("self_attn", "self_attention"), ("multihead_attn", "cross_attention")]:
        if attention := getattr(layer, name, None):
            projections = torch.cat([attention.w_q.weight, attention.w_k.weight, attention.w_v.weight])
            weights[f"{theirs}.in_proj_weight"] = projections
            weights[f"{theirs}.in_proj_bias"] = torch.zeros_like(projections[:, 0])
            weights[f"{theirs}.out_proj.weight"] = attention.w_o.weight
            weights[f"{theirs}.out_proj.bias"] = torch.zeros_like(projections[0])
            norms.append(getattr(layer, f"{name}_norm").norm)
    modules = {f"norm{i}": norm for i, norm in enumerate([*norms, layer.feed_forward_norm.norm], 1)}
    modules |= {"linear1": layer.feed_forward.w_1, "linear2": layer.feed_forward.w_2}
    return weights | dict(nn.ModuleDict(modules).named_parameters())


def reference_logits(model, source, target):
    config, embedding = model.config, model.get_input_embeddings().weight
    shape = (config.d_model, config.num_heads, config.d_ff)
    encoder_layer = nn.TransformerEncoderLayer(*shape, dropout=0, batch_first=True)
    decoder_layer = nn.TransformerDecoderLayer(*shape, dropout=0, batch_first=True)
    memory, x = (
        embedding[ids] * math.sqrt(config.d_model) + sinusoids(ids.shape[1], config.d_model)
        for ids in (source, target)
    )
    for layer in model.model.encoder.layers:
        masks = {"src_key_padding_mask": source == 0}
        memory = functional_call(encoder_layer, in_pytorch_names(layer), memory, masks, strict=True)
    future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    for layer in model.model.decoder.layers:
        masks = {"tgt_mask": future, "memory_key_padding_mask": source == 0}
        x = functional_call(decoder_layer, in_pytorch_names(layer), (x, memory), masks, strict=True)
    return x @ embedding.T


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_logits_loss_and_gradients_equal_pytorchs_layers_in_float64(build, batch, attention):
    model = build(attn_implementation=attention, decoder_layers=3, dropout=0).double().train()
    for parameter in model.parameters():  # fresh biases and norms are all alike, which would hide a mix-up
        parameter.data += 0.1 * torch.randn_like(parameter)
    ours = model(**batch)

    shifted = torch.tensor([[2, 20, 21, 3, 0], [2, 22, 23, 24, 25], [2, 26, 3, 0, 0]])
    logits = reference_logits(model, batch["input_ids"], shifted)
    real = batch["labels"] != -100
    wanted = 0.9 * torch.eye(40, dtype=torch.float64)[batch["labels"][real]] + 0.1 / 40
    loss = -(wanted * logits[real].log_softmax(-1)).sum(-1).mean()

    assert_close((ours.logits, ours.loss), (logits, loss), rtol=0, atol=1e-11)
    gradients = [torch.autograd.grad(value, [*model.parameters()]) for value in (ours.loss, loss)]
    assert_close(*gradients, rtol=0, atol=1e-11)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_look_ahead_mask_gives_the_worked_example(build, attention):
    scores = torch.tensor(
        [[0.7, 0.1, 0.1, 0.1], [0.1, 0.6, 0.2, 0.1], [0.1, 0.3, 0.6, 0.1], [0.1, 0.3, 0.3, 0.3]]
    )
    expected = torch.tensor(
        [[1, 0, 0, 0], [0.38, 0.62, 0, 0], [0.26, 0.32, 0.43, 0], [0.21, 0.26, 0.26, 0.26]]
    )
    decoder = build(d_model=4, num_heads=1, attn_implementation=attention).get_decoder()
    # With the identity as the layer's input and as Wᴷ, QKᵀ / √d_k is WQ / 2.
    decoder.layers[0].self_attention.w_q.weight.data = 2 * scores.T
    decoder.layers[0].self_attention.w_k.weight.data = torch.eye(4)
    embeddings = (torch.eye(4) - sinusoids(4, 4).float())[None] / 2
    output = decoder(inputs_embeds=embeddings, encoder_hidden_states=embeddings, output_attentions=True)
    assert_close(output.attentions[0][0, 0], expected, rtol=0, atol=0.005)
    assert not output.attentions[0].triu(1).any()


def test_heads_with_narrow_keys_follow_equation_1(build):
    attention = build(num_heads=3, d_k=2, d_v=5).get_encoder().layers[0].self_attention
    x = torch.randn(6, 16)
    weights = (w.weight.chunk(3) for w in (attention.w_q, attention.w_k, attention.w_v))
    heads = [
        ((x @ q.T) @ (x @ k.T).T / math.sqrt(2)).softmax(-1) @ (x @ v.T)
        for q, k, v in zip(*weights, strict=True)
    ]
    assert_close(attention(x[None], None, None)[0][0], torch.cat(heads, -1) @ attention.w_o.weight.T)


def test_sinusoids_equal_the_formula_far_out():
    assert_close(Sinusoids(8)(torch.arange(3000)), sinusoids(3000, 8), rtol=0, atol=1e-11)
