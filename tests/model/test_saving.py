import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from vanilla_transformer import VanillaTransformerForConditionalGeneration

RELOAD = """
import sys, torch, vanilla_transformer
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

folder = sys.argv[1]
model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
encoder, decoder = model.get_encoder(), model.get_decoder()
seen = {
    "logits": model(**tokenizer([sys.argv[2]], text_target=[sys.argv[3]], return_tensors="pt")).logits,
    "tied": model.lm_head.weight is encoder.embed_tokens.weight is decoder.embed_tokens.weight,
    "positions": [stack.positional_encoding.table(torch.arange(50)) for stack in (encoder, decoder)],
}
torch.save(seen, folder + "/seen.pt")
"""


def test_a_trained_model_is_the_same_in_a_new_process(build, tokenizer, pairs, tmp_path):
    model, (source, target) = build(vocab_size=len(tokenizer)).train(), pairs[0]
    batch = tokenizer([source], text_target=[target], return_tensors="pt")
    model(**batch).loss.backward()
    torch.optim.Adam(model.parameters(), lr=0.01).step()
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)

    command = [sys.executable, "-c", RELOAD, tmp_path, source, target]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2])
    seen = torch.load(tmp_path / "seen.pt")
    torch.testing.assert_close(seen["logits"], model.eval()(**batch).logits)
    assert seen["tied"]
    angles = torch.arange(50.0).double()[:, None] * 10000 ** (-torch.arange(8.0).double() / 8)
    for table in seen["positions"]:
        torch.testing.assert_close((table[:, 0::2], table[:, 1::2]), (angles.sin(), angles.cos()))


@pytest.mark.parametrize(
    "settings", [{}, {"position_encoding": "learned"}, {"d_k": 2}, {"tie_word_embeddings": False}], ids=str
)
def test_a_checkpoint_holds_each_parameter_once_and_nothing_else(build, batch, tmp_path, settings):
    model = build(**settings)
    model.save_pretrained(tmp_path)
    assert (
        sum(x.numel() for x in load_file(tmp_path / "model.safetensors").values()) == model.num_parameters()
    )
    loaded = VanillaTransformerForConditionalGeneration.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(**batch).logits, model(**batch).logits)
