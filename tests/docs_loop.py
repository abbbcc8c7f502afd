"""One process of the docs' Accelerate loop, which it runs with our model and then with stock Marian."""

import os
from pathlib import Path

import torch
from datasets import Dataset
from opus import PAIRS
from runs import LOOPBACK
from transformers import AutoModelForSeq2SeqLM

from vanilla_transformer.inference.loading import load_model

ROOT = Path(__file__).parents[1]


def without_attention_biases(marian):
    """The paper's network has none to train. Nor does it train its sinusoids, as an opened Marian does."""
    for name, weight in marian.named_parameters():
        weight.requires_grad &= not name.endswith(("_proj.bias", "embed_positions.weight"))
    return marian


def run_the_docs_loop(rank, port, folder, output):
    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "MASTER_PORT": port}
    place |= {"MASTER_ADDR": "127.0.0.1", "ACCELERATE_USE_CPU": "true"} | LOOPBACK
    os.environ.update({name: str(value) for name, value in place.items()})
    page = (ROOT / "docs/fine-tuning.md").read_text("utf-8")
    code = page.partition("## A plain Accelerate loop")[2].split("```")[1].removeprefix("python")
    tokenizer = load_model(folder)[1]
    for name, saved in {"ours": folder, "marian": folder.with_name("marian")}.items():
        smoothing = {"label_smoothing": 0} if name == "ours" else {}
        model = without_attention_biases(
            AutoModelForSeq2SeqLM.from_pretrained(saved, dropout=0.0, **smoothing)
        )
        rows = [dict(tokenizer(PAIRS[i][0], text_target=PAIRS[i + 1][1])) for i in range(128)]
        names = {"model": model, "tokenizer": tokenizer, "training": Dataset.from_list(rows)}
        torch.manual_seed(0)
        exec(code.replace('"runs/looped"', repr(str(output / name))), names)
        decayed = {id(weight) for weight in names["optimizer"].param_groups[0]["params"]}
        assert not any(id(x) in decayed for n, x in model.named_parameters() if "norm" in n or "bias" in n)
        # Only the main process writes, whichever folder the other one names.
        model.save_pretrained(output / f"{name}-{rank}", is_main_process=rank == 0)
