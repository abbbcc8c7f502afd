"""The examples in scripts/, run in this process on tiny data."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pre_norm
import pytest
import table3
import torch
from pre_norm import PreNormModel
from runs import metric, posix_only, record, small_model, write_corpus
from transformers import pipeline

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerTokenizer,
)
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.metrics import score
from vanilla_transformer.training.optimizers import Muon, learning_rate, optimizer_and_schedule
from vanilla_transformer.training.presets import PRESETS, choose_settings

PAIRS = sample_splits()["train"][:120]


def run(script, **options):
    flags = [f"--{name.replace('_', '-')}" + ("" if v is True else f"={v}") for name, v in options.items()]
    runpy.run_path(str(Path(__file__).parents[1] / "scripts" / script))["main"](flags)


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def untrained(tmp_path):
    torch.manual_seed(0)
    tokenizer = VanillaTransformerTokenizer("word").train_new_from_iterator(PAIRS, 400)
    shape = {"d_model": 32, "d_ff": 32, "num_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    languages = {"source_language": "en", "target_language": "de"}
    config = VanillaTransformerConfig(vocab_size=len(tokenizer), **shape, **languages)
    VanillaTransformerForConditionalGeneration(config).save_pretrained(tmp_path / "untrained")
    tokenizer.save_pretrained(tmp_path / "untrained")
    return tmp_path / "untrained"


@pytest.fixture
def labelled(tmp_path):
    for split, pairs in {"train": PAIRS[:100], "test": PAIRS[100:]}.items():
        rows = [{"text": pair[i], "label": label} for pair in pairs for i, label in enumerate(["en", "de"])]
        write_rows(tmp_path / "labelled" / f"{split}.jsonl", rows)
    return tmp_path / "labelled"


def test_finetune_raises_bleu_and_saves_the_model_that_it_scored(untrained, tmp_path, capsys):
    data, output = tmp_path / "data", tmp_path / "tuned"
    unusable = [("", "Leer."), ("man " * 2000, "Mann")]
    for split, pairs in {"train": PAIRS[:100] + unusable, "val": PAIRS[100:]}.items():
        write_rows(data / f"{split}.jsonl", [{"en": en, "de": de} for en, de in pairs])
    run(
        "finetune.py", model=untrained, data=data, output=output, epochs=25, learning_rate=0.02, batch_size=25
    )
    printed = capsys.readouterr()
    assert "Training on 100 " in printed.err
    before, after = (float(re.search(r"BLEU ([\d.]+)", line)[1]) for line in printed.out.splitlines())
    assert after > before + 3
    sources, references = zip(*PAIRS[100:], strict=True)
    translations = Translator.from_pretrained(output).translate(sources, split_sentences=False)
    assert score(translations, references)["bleu"] == pytest.approx(after, abs=0.005)


def test_classify_learns_and_saves_a_model_for_the_pipeline(labelled, tmp_path, capsys):
    (tmp_path / "vectors").write_text("1 32\nman" + " 1" * 32)
    output, vectors = tmp_path / "classifier", tmp_path / "vectors"
    run(
        "classify.py",
        data=labelled,
        output=output,
        vectors=vectors,
        d_model=32,
        epochs=10,
        learning_rate=0.01,
        word_dropout=0.1,
        test=True,
    )
    printed = capsys.readouterr()
    assert "Found vectors for 1 of" in printed.err
    assert printed.out.splitlines() == ["validation accuracy: 100.0% of 20", "test accuracy: 100.0% of 40"]
    answers = pipeline("text-classification", str(output))(list(PAIRS[-1]))
    assert [answer["label"] for answer in answers] == ["en", "de"]


def test_classify_starts_from_a_translation_model_and_leaves_the_test_split_alone(
    labelled, untrained, tmp_path, capsys
):
    run("classify.py", data=labelled, output=tmp_path / "classifier", model=untrained, epochs=1)
    assert re.fullmatch(r"validation accuracy: [\d.]+% of 20\n", capsys.readouterr().out)
    config = VanillaTransformerConfig.from_pretrained(tmp_path / "classifier")
    assert (config.d_model, config.id2label) == (32, {0: "de", 1: "en"})


def test_classify_names_the_columns_that_it_needs(tmp_path):
    write_rows(tmp_path / "data" / "train.jsonl", [{"sentence": "Why?", "label": "DESC"}])
    with pytest.raises(UserError, match="`text` and `label`"):
        run("classify.py", data=tmp_path / "data", output=tmp_path / "classifier")


def test_dead_units_counts_those_that_never_fire(untrained, capsys):
    model = VanillaTransformerForConditionalGeneration.from_pretrained(untrained)
    model.model.encoder.layers[0].feed_forward.w_1.bias.data = torch.tensor([-99.0] * 8 + [99.0] * 24)
    model.save_pretrained(untrained)
    run("dead_units.py", model=untrained, data="sample", source="en", target="de")
    assert json.loads(capsys.readouterr().out)["encoder.layers.0"] == 0.25


def test_the_published_protocol_lowers_normalises_tokenises_and_escapes():
    protocol = runpy.run_path(str(Path(__file__).parents[1] / "scripts/benchmarks/multi30k_protocol.py"))
    reference = "Ein Schild sagt „Tom & Co“, am See."
    assert protocol["as_published"]([reference], "de") == [
        "ein schild sagt &quot; tom &amp; co &quot; , am see ."
    ]
    assert protocol["published_bleu"](
        ['ein Schild sagt "Tom & Co", am see.'], [reference], "de"
    ) == pytest.approx(100)
    assert protocol["published_bleu"](["Ein Schild sagt etwas am See."], [reference], "de") < 50


def test_the_marian_baseline_learns_and_its_result_is_plotted(trained, tmp_path, capsys):
    for split, pairs in {"train": PAIRS[:8], "val": PAIRS[:8]}.items():
        write_rows(tmp_path / "data" / f"{split}.jsonl", [{"en": en, "de": de} for en, de in pairs])
    run("benchmarks/marian_baseline.py", data=tmp_path / "data", source="en", target="de", epochs=40)
    (tmp_path / "marian.jsonl").write_text(printed := capsys.readouterr().out)
    assert json.loads(printed)["chrf"] > 15
    plot = runpy.run_path(str(Path(__file__).parents[1] / "scripts/plot_results.py"))["main"]
    plot([str(trained), f"--marian={tmp_path / 'marian.jsonl'}", f"--output={tmp_path / 'bleu.png'}"])
    assert (tmp_path / "bleu.png").read_bytes().startswith(b"\x89PNG")


def test_pre_norm_trains_both_models_and_compares_them(tmp_path, capsys):
    write_rows(tmp_path / "pairs.jsonl", [{"en": en, "de": de} for en, de in PAIRS])

    flags = (
        f"--data {tmp_path}/pairs.jsonl --output {tmp_path} --source en --target de --preset tiny --epochs 3"
    )
    pre_norm.main(flags.split())
    assert re.fullmatch(
        r"Post-norm: BLEU [\d.]+\nPre-norm: BLEU [\d.]+, p = [\d.]+\n", capsys.readouterr().out
    )
    post, pre = (metric(tmp_path / name, "validation_loss") for name in ("post-norm", "pre-norm"))
    assert post.keys() == pre.keys() and post != pre and pre[max(pre)] < pre[1]
    assert type(Translator.from_pretrained(tmp_path / "pre-norm").model) is PreNormModel


def test_table_3s_rows_are_the_papers_for_base_and_all_differ_for_the_smaller_presets():
    values = [set(row.change.values()) for row in table3.rows_for(PRESETS["base"])]
    sizes = [1, 4, 16, 32, 16, 32, 2, 4, 8, 256, 1024, 1024, 4096]
    assert values == [set(), *({x} for x in [*sizes, 0, 0.2, 0, 0.2, "learned"])]
    for preset in ("small", "medium", "base"):
        rows = table3.rows_for(PRESETS[preset])
        assert len({choose_settings(preset, table3.COMMON | row.change) for row in rows}) == 19


@pytest.mark.extended
def test_table_3_trains_only_what_is_missing_and_prints_the_spread(tmp_path, capsys):
    flags = f"--data {write_corpus(tmp_path / 'corpus')} --source en --target de --output {tmp_path}"
    flags += " --preset tiny --steps 2 --rows E --seeds"
    table3.main([*flags.split(), "1"])
    first = (tmp_path / "baseline/seed-1/model.safetensors").stat().st_mtime_ns
    capsys.readouterr()
    table3.main([*flags.split(), "2"])
    assert (tmp_path / "baseline/seed-1/model.safetensors").stat().st_mtime_ns == first
    baseline, learned = (line.split(" | ") for line in capsys.readouterr().out.splitlines()[2:])
    runs = [record(tmp_path / f"position_encoding=learned/seed-{seed}") for seed in (1, 2)]
    assert [(x["settings"]["position_encoding"], x["settings"]["seed"]) for x in runs] == [
        ("learned", 1),
        ("learned", 2),
    ]
    assert learned[3].startswith(f"{sum(x['scores']['validation']['bleu'] for x in runs) / 2:.2f} ± ")
    assert learned[1] == "`--position-encoding learned`" and learned[-2:] == ["4.92", "25.7 |"]
    assert "±" in baseline[2] and baseline[2] != learned[2]


def test_table_3_varies_nothing_but_a_rows_change_and_the_papers_rate(tmp_path, monkeypatch):
    changes = ({}, {"d_model": 64}, {"d_ff": 512})
    rows = [row for row in table3.rows_for(PRESETS["small"]) if row.change in changes]
    monkeypatch.setattr(table3, "rows_for", lambda preset: rows)
    monkeypatch.setattr(table3, "evaluate_models", lambda *_, **__: {"p_value": 1})
    # By default, only the wider models would now train in bf16.
    monkeypatch.setattr("vanilla_transformer.training.fit.has_fast_bfloat16", lambda: True)
    flags = f"--data {write_corpus(tmp_path / 'corpus')} --source en --target de --output {tmp_path}"
    flags = [*flags.split(), "--steps", "1", "--seeds", "1"]
    table3.main(flags)
    runs = [record(tmp_path / name / "seed-1") for name in ("baseline", "d_model=64", "d_ff=512")]
    assert [x["settings"]["learning_rate"] for x in runs] == pytest.approx([0.005, 0.005 * 2**0.5, 0.005])
    assert [x["precision"] for x in runs] == ["bf16"] * 3

    runs[0]["settings"]["augment"] = 0.0  # as if the baseline had been trained before a default changed
    (tmp_path / "baseline/seed-1/run.json").write_text(json.dumps(runs[0]), encoding="utf-8")
    with pytest.raises(UserError, match="seed-1 also differs from the baseline in augment, so"):
        table3.main(flags)


def test_trainer_gets_our_optimiser_and_schedule(tmp_path, capsys):
    for split in ("train", "val"):
        write_rows(tmp_path / "data" / f"{split}.jsonl", [{"en": en, "de": de} for en, de in PAIRS[:8]])
    run(
        "trainer_recipe.py",
        data=tmp_path / "data",
        source="en",
        target="de",
        output=tmp_path,
        epochs=30,
        batch_size=8,
    )
    assert float(re.search(r"BLEU ([\d.]+)", capsys.readouterr().out)[1]) > 20

    model, settings = small_model("small")
    optimizer, schedule = optimizer_and_schedule(model, 10)
    assert isinstance(optimizer, Muon)
    for done in range(10):
        assert schedule.get_last_lr() == pytest.approx([learning_rate(settings, done + 1, done / 10)] * 3)
        optimizer.step()
        schedule.step()


@posix_only
def test_the_papers_run_fails_before_it_trains_without_the_moses_extra(tmp_path):
    (tmp_path / "accelerate").write_text(f"#!/bin/sh\necho $@ >> {tmp_path}/launched\n")
    (tmp_path / "accelerate").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    command = ["bash", Path(__file__).parents[1] / "scripts/wmt14.sh", "base"]
    for stand_in, launches in [("raise ImportError", 0), ("", 2)]:
        (tmp_path / "sacremoses.py").write_text(stand_in)
        (tmp_path / "launched").write_text("")
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
        )
        assert len((tmp_path / "launched").read_text().splitlines()) == launches
        assert bool(done.returncode) == (".[moses]" in done.stderr) == (not launches)
