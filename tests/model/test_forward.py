import pytest
import torch
from torch.testing import assert_close

both_attentions = pytest.mark.parametrize("attention", ["eager", "sdpa"])


@both_attentions
def test_a_later_target_token_does_not_move_earlier_logits(build, batch, attention):
    model, target = build(attn_implementation=attention), torch.randint(4, 39, (3, 6))
    before = model(batch["input_ids"], batch["attention_mask"], target).logits
    target[:, 3] += 1
    after = model(batch["input_ids"], batch["attention_mask"], target).logits
    assert torch.equal(before[:, :3], after[:, :3])
    assert (before[:, 3:] != after[:, 3:]).any(dim=-1).all()


@both_attentions
def test_a_pair_gets_the_same_logits_alone_and_padded(build, batch, attention):
    model = build(attn_implementation=attention)
    alone = model(batch["input_ids"][2:, :5], labels=batch["labels"][2:, :2]).logits
    assert_close(model(**batch).logits[2:, :2], alone)


@pytest.mark.parametrize("settings", [{}, {"d_k": 2, "d_v": 6}, {"position_encoding": "learned"}], ids=str)
def test_eager_and_sdpa_attention_agree(build, batch, settings):
    eager, sdpa = (build(attn_implementation=name, **settings) for name in ("eager", "sdpa"))
    assert (eager.config._attn_implementation, sdpa.config._attn_implementation) == ("eager", "sdpa")
    assert_close(eager(**batch).logits, sdpa(**batch).logits)


@both_attentions
def test_the_stacks_take_ready_boolean_masks(build, batch, attention):
    model = build(attn_implementation=attention)
    source, target = batch["input_ids"], model.prepare_decoder_input_ids_from_labels(batch["labels"])
    padding, look_ahead = (source != 0)[:, None, None], torch.ones(1, 1, 5, 5, dtype=torch.bool).tril()
    memory = model.model.encoder(source, padding).last_hidden_state
    output = model.model.decoder(target, look_ahead, memory, padding).last_hidden_state
    assert_close(model.lm_head(output), model(**batch).logits)


@both_attentions
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_wholly_padded_row_keeps_loss_and_gradients_finite_in_half_precision(
    build, batch, attention, dtype
):
    model = build(attn_implementation=attention).to(dtype).train()
    batch["input_ids"][1], batch["attention_mask"][1], batch["labels"][1] = 0, 0, -100
    loss = model(**batch, decoder_attention_mask=(batch["labels"] != -100).long()).loss
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_batch_with_no_labels_to_learn_has_zero_loss(build, batch):
    batch["labels"][:] = -100
    assert build()(**batch).loss == 0


@both_attentions
def test_every_layer_reports_its_attention_and_hidden_states(build, batch, attention):
    model = build(attn_implementation=attention, decoder_layers=3)
    output = model(**batch, output_attentions=True, output_hidden_states=True)
    assert_close(output.logits, model(**batch).logits)
    assert [x.shape for x in output.encoder_hidden_states] == [(3, 7, 16)] * 3
    assert [x.shape for x in output.decoder_hidden_states] == [(3, 5, 16)] * 4
    assert torch.equal(model.lm_head(output.decoder_hidden_states[-1]), output.logits)
    groups = output.encoder_attentions, output.decoder_attentions, output.cross_attentions
    encoder, decoder, cross = map(torch.stack, groups)  # [layers, batch, heads, length, keys]
    assert (encoder.shape, decoder.shape, cross.shape) == ((2, 3, 4, 7, 7), (3, 3, 4, 5, 5), (3, 3, 4, 5, 7))
    for weights in (encoder, decoder, cross):
        assert_close(weights.sum(-1), torch.ones(weights.shape[:-1]))
    assert not (encoder[:, 1, ..., 3:].any() or cross[:, 1, ..., 3:].any() or decoder.triu(1).any())


def test_embeddings_can_stand_for_token_ids(build, batch):
    model = build()
    embed, target = model.get_input_embeddings(), model.prepare_decoder_input_ids_from_labels(batch["labels"])
    output = model(
        inputs_embeds=embed(batch["input_ids"]),
        attention_mask=batch["attention_mask"],
        decoder_inputs_embeds=embed(target),
    )
    assert torch.equal(output.logits, model(**batch).logits)
    with pytest.raises(ValueError, match="exactly one"):
        model(**batch, inputs_embeds=embed(batch["input_ids"]))


def test_only_learned_positions_limit_the_length(build, batch):
    assert build(max_position_embeddings=6)(**batch).loss.isfinite()
    with pytest.raises(ValueError, match=r"7 tokens exceed max_position_embeddings \(6\)"):
        build(max_position_embeddings=6, position_encoding="learned")(**batch)


def test_learned_positions_start_as_large_as_sinusoids_and_are_loaded_as_saved(build, tmp_path):
    def tables(model):
        stacks = model.get_encoder(), model.get_decoder()
        return torch.stack([stack.positional_encoding.table(torch.arange(64)) for stack in stacks])

    fixed = build()
    kind, settings = type(fixed), fixed.config.to_dict() | {"max_position_embeddings": 64}
    learned = kind(fixed.config_class(**settings | {"position_encoding": "learned"}))
    learned.save_pretrained(tmp_path / "learned")
    assert tables(kind.from_pretrained(tmp_path / "learned")).equal(tables(learned))
    fixed.save_pretrained(tmp_path / "fixed")
    added = kind.from_pretrained(tmp_path / "fixed", position_encoding="learned", max_position_embeddings=64)
    for model in (learned, added):
        assert tables(model).norm().item() == pytest.approx(tables(fixed).norm().item(), rel=0.1)
