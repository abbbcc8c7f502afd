"""A small Marian model with random weights, laid out as OPUS-MT's are."""

import io
import json
from functools import cache

import sentencepiece
import torch
from transformers import MarianConfig, MarianMTModel

from vanilla_transformer.data.sample import sample_splits

PAIRS = sample_splits()["train"][:300]
ODD_TEXT = ["1000000 0 00 000 .... ... ..", "ệ fine 한"]  # so that there are ties, and characters to compose


@cache
def sentencepiece_model(side):
    model, texts = io.BytesIO(), [pair[side] for pair in PAIRS] + ODD_TEXT * 20
    options = {"vocab_size": 150, "hard_vocab_limit": False, "character_coverage": 1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(texts), model_writer=model, **options)
    return model.getvalue()


def save_opus(folder, languages=("en", "de"), tags=(), end=0, pickled=False, **shape):
    folder.mkdir(parents=True)
    tokens = {"<unk>", "🙂", *(f">>{tag}<<" for tag in tags)}
    for side, name in enumerate(["source.spm", "target.spm"]):
        (folder / name).write_bytes(sentencepiece_model(side))
        model = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model(side))
        tokens |= {model.id_to_piece(index) for index in range(3, model.vocab_size())}
    tokens = [*sorted(tokens), "<pad>"]
    tokens.insert(end, "</s>")
    pad = len(tokens) - 1
    settings = {
        "model_type": "marian",
        "activation_function": "swish",
        "scale_embedding": True,
        "d_model": 16,
    }
    settings |= {"vocab_size": len(tokens), "pad_token_id": pad, "decoder_start_token_id": pad}
    settings |= {"eos_token_id": end, "forced_eos_token_id": end, "bos_token_id": 0}
    for stack in ("encoder", "decoder"):
        settings |= {f"{stack}_layers": 1, f"{stack}_ffn_dim": 24, f"{stack}_attention_heads": 2}
    settings |= {"max_position_embeddings": 512} | shape
    torch.manual_seed(0)
    marian = MarianMTModel(MarianConfig(**settings))
    for name, weight in [*marian.named_parameters(), *marian.named_buffers()]:
        if "embed_positions" not in name:
            weight.data += 0.2 * torch.randn_like(weight)
    marian.get_input_embeddings().weight.data[pad] = 0
    if pickled:
        torch.save(marian.state_dict(), folder / "pytorch_model.bin")
    else:
        marian.save_pretrained(folder)
        (folder / "generation_config.json").unlink()
    files = {
        "config.json": settings | {"num_beams": 2, "bad_words_ids": [[pad]]},
        "vocab.json": {token: index for index, token in enumerate(tokens)},
        "tokenizer_config.json": dict(zip(["source_lang", "target_lang"], languages, strict=False)),
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


def stock_marian(folder):
    """Stock Marian as its authors trained it: without `<pad>` among the tokens that it can write."""
    marian = MarianMTModel.from_pretrained(folder)
    marian.final_logits_bias[0, marian.config.pad_token_id] = -1e4
    return marian
