"""A user's paths, each taken with our classes and with stock Marian on the same weights.

A difference is a fault, unless docs/model.md lists it under "Beside Marian".
"""

import shutil

import pytest
import torch
from filelock import FileLock
from opus import PAIRS, save_opus
from sharing.conftest import hub  # noqa: F401
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MarianMTModel, MarianTokenizer

from vanilla_transformer.sharing.export import export


@pytest.fixture(scope="session")
def folders(trained):
    """`trained`, and the same weights as a stock Marian model. Do not change them."""
    with FileLock(f"{trained}.marian.lock"):
        if not (marian := trained.with_name("marian")).exists():
            export(trained, "marian", marian)
    return trained, marian


@pytest.fixture
def both(folders):
    """Opens the two models, with the same keywords. Dropout is off, as the two draw other masks."""

    def load(**keywords):
        return [AutoModelForSeq2SeqLM.from_pretrained(x, **{"dropout": 0.0} | keywords) for x in folders]

    return load


@pytest.fixture
def tokenizer(trained):
    return AutoTokenizer.from_pretrained(trained)


@pytest.fixture
def batch(tokenizer):
    sources, targets = map(list, zip(*PAIRS[:6], strict=True))
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch.labels[batch.labels == tokenizer.pad_token_id] = -100
    return batch


@pytest.fixture(scope="session")
def learnt_opus(trained):
    """A folder in OPUS-MT's layout, whose stock Marian has learnt `PAIRS[:12]`. Do not change it."""
    folder = trained.with_name("learnt-opus")
    with FileLock(f"{folder}.lock"):
        if folder.exists():
            return folder
        draft = save_opus(folder.with_name("opus-draft"), end=57, d_model=32, dropout=0.0)
        tokenizer, config = (
            MarianTokenizer.from_pretrained(draft),
            MarianMTModel.from_pretrained(draft).config,
        )
        torch.manual_seed(0)
        marian, pad = MarianMTModel(config), tokenizer.pad_token_id
        marian.final_logits_bias[0, pad] = -1e4  # it is added only by the conversion to Transformers
        sources, targets = map(list, zip(*PAIRS[:12], strict=True))
        batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
        batch.labels[batch.labels == pad] = -100
        optimizer = torch.optim.Adam(marian.parameters(), lr=0.01)
        for _ in range(150):
            marian(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        marian.generation_config.update(
            num_beams=4, bad_words_ids=[[pad]], max_length=512, renormalize_logits=True
        )
        marian.save_pretrained(draft)
        return shutil.move(draft, folder)
