import json
import math
import shutil
import sys
from dataclasses import asdict
from signal import SIGTERM
from unittest.mock import Mock

import pytest
import torch
from runs import command, launch, metric, record, same_bytes, weights, write_corpus
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from vanilla_transformer import Translator, train
from vanilla_transformer.cli import main
from vanilla_transformer.runtime.checkpoints import load_checkpoint
from vanilla_transformer.training.settings import Settings


def test_the_model_learns_the_sample_corpus(trained, capsys):
    assert main(["evaluate", "--model", str(trained), "--data", "sample", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert scores["bleu"] >= 80 and scores["split"] == "test" and scores["synthetic"]


def test_the_default_preset_learns_the_sample_corpus(tmp_path):
    run = train("sample", tmp_path, steps=50)
    assert run.record["preset"] == "small" and run.record["requested"] == {"steps": 50}
    assert run.scores["validation"]["bleu"] >= 70 and run.record["verdict"] is None


def test_the_folder_opens_with_the_auto_classes_and_a_bare_generate(trained):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(trained), AutoTokenizer.from_pretrained(trained)
    output = model.generate(**tokenizer("The tired men buy the shoes.", return_tensors="pt"))
    assert tokenizer.decode(output[0], skip_special_tokens=True) == "Die müden Männer kaufen die Schuhe."
    assert (trained / "README.md").exists() and len([*(trained / "checkpoints").iterdir()]) == 1


def test_the_record_holds_every_setting_and_repeats_the_run(corpus, tmp_path):
    assert main(command(corpus, tmp_path / "first", "--seed 3", length="--epochs 2")) == 0
    assert record(tmp_path / "first")["settings"].keys() == asdict(Settings()).keys()
    assert record(tmp_path / "first")["epochs"] == 2
    data = command(corpus, tmp_path / "again")[:9]
    assert main([*data, "--device", "cpu", "--settings", str(tmp_path / "first/run.json")]) == 0
    assert same_bytes(tmp_path / "first", tmp_path / "again")
    assert main(command(corpus, tmp_path / "other", "--seed 4", length="--epochs 2")) == 0
    assert not same_bytes(tmp_path / "first", tmp_path / "other")


def test_flags_override_the_file_which_overrides_the_preset(corpus, tmp_path):
    (tmp_path / "s.toml").write_text("\ufeffminutes = 9\r\nlabel-smoothing = 0\r\ndropout = 0.4\r\n", "utf-8")
    assert main(command(corpus, tmp_path / "run", f"--settings {tmp_path}/s.toml --dropout 0.2")) == 0
    settings, config = (
        record(tmp_path / "run")["settings"],
        json.loads((tmp_path / "run/config.json").read_text()),
    )
    assert (settings["steps"], settings["minutes"]) == (12, None)
    assert (config["dropout"], config["label_smoothing"]) == (0.2, 0)


def test_the_weight_decay_that_small_works_out_is_the_one_applied(corpus, tmp_path):
    for name, flag in {"chosen": "", "same": "--weight-decay 0.2", "other": "--weight-decay 0.1"}.items():
        assert main(command(corpus, tmp_path / name, f"--preset small {flag}", "--steps 3")) == 0
    assert same_bytes(tmp_path / "chosen", tmp_path / "same")
    assert not same_bytes(tmp_path / "chosen", tmp_path / "other")


def test_the_embedding_and_logit_factors_scale_one_weight_each(corpus, tmp_path):
    for factor in ("1", "0.5"):
        flags = f"--embedding-factor {factor} --logit-factor {factor} --learning-rate 1e-12"
        assert main(command(corpus, tmp_path / factor, flags, "--steps 1")) == 0
    plain, scaled = weights(tmp_path / "1"), weights(tmp_path / "0.5")
    plain["model.encoder.embed_tokens.weight"] *= 0.5
    plain["model.decoder.layers.0.feed_forward_norm.norm.weight"] *= 0.5
    torch.testing.assert_close(scaled, plain)


def test_the_bias_rate_multiplies_the_steps_of_biases_and_norms_alone(corpus, tmp_path):
    runs = {"start": "--learning-rate 1e-12", "plain": "", "fast": "--bias-rate 3"}
    for name, flags in runs.items():
        assert main(command(corpus, tmp_path / name, flags, "--steps 1")) == 0
    start, plain, fast = (weights(tmp_path / name) for name in runs)
    for name, before in start.items():
        step = plain[name] - before
        assert step.abs().max() > 1e-3
        torch.testing.assert_close(fast[name] - before, step * (3 if before.ndim == 1 else 1))


def test_the_saved_model_is_the_mean_of_the_last_snapshots(corpus, tmp_path):
    flags = "--schedule inverse-sqrt --warmup 4"  # so that a shorter run is the start of a longer one
    for steps in (6, 9, 12):
        assert main(command(corpus, tmp_path / str(steps), f"{flags} --average 1", f"--steps {steps}")) == 0
    assert main(command(corpus, tmp_path / "mean", f"{flags} --average 3 --average-spacing 0.25")) == 0
    for name, mean in weights(tmp_path / "mean").items():
        torch.testing.assert_close(mean, sum(weights(tmp_path / n)[name] for n in ("6", "9", "12")) / 3)


def test_validation_loss_is_the_models_own_cross_entropy(corpus, tmp_path):
    assert main(command(corpus, tmp_path, "--average 1 --consistency 1")) == 0
    translator = Translator.from_pretrained(tmp_path, device="cpu")
    sources, targets = ((corpus / f"val.{side}").read_text("utf-8").splitlines() for side in ("en", "de"))
    translator.model.config.label_smoothing = 0
    batch = translator.tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == 0] = -100
    assert metric(tmp_path, "validation_loss")[12] == pytest.approx(
        translator.model(**batch).loss.item(), 1e-5
    )


def test_clipping_bounds_the_gradient(corpus, tmp_path):
    argv = command(corpus, tmp_path / "run", "--optimizer adam --clip-norm 0.001")
    launch(argv, tmp_path / "log", fault=(0, "update", 1, SIGTERM))
    tensors = load_checkpoint(tmp_path / "run/checkpoints").tensors
    first_moments = torch.cat([t.flatten() for name, t in tensors.items() if name.startswith("exp_avg/")])
    assert first_moments.norm().item() == pytest.approx(0.1 * 0.001, rel=1e-3)


def test_fine_tuning_starts_from_the_model_and_keeps_its_vocabulary(trained, corpus, tmp_path, capsys):
    argv = ["train", "--from", str(trained), "--data", str(corpus), "--steps", "3", "--output"]
    assert main([*argv, str(tmp_path / "tuned")]) == 0
    tuned = record(tmp_path / "tuned")
    assert tuned["scores"]["validation"]["bleu"] > 60 and tuned["from"] == str(trained)
    assert tuned["settings"]["embedding_factor"] == tuned["settings"]["logit_factor"] == 1  # for new models
    assert tuned["settings"]["bias_decay"] == tuned["settings"]["spelling_rate"] == 0
    assert tuned["settings"]["dropout"] == 0.05  # a new model has none in so short a run
    assert same_bytes(trained, tmp_path / "tuned") == tuned["kept_parent"]
    vocabularies = [AutoTokenizer.from_pretrained(f).get_vocab() for f in (trained, tmp_path / "tuned")]
    assert vocabularies[0] == vocabularies[1]
    assert main([*argv, str(tmp_path / "wider"), "--d-model", "256"]) == 1
    assert "--d-model cannot be changed with --from" in capsys.readouterr().err
    assert main(command(corpus, tmp_path / "again", f"--settings {tmp_path}/tuned/run.json")) == 1
    assert "add --from" in capsys.readouterr().err


def test_empty_and_long_pairs_are_skipped_in_training_but_not_in_scoring(tmp_path):
    corpus = write_corpus(tmp_path / "corpus")
    for split in ("train", "val"):
        for language, extra in {"en": f" \nA {split} dog.\n", "de": f"Hund\n{split}{' Hund' * 99}\n"}.items():
            with (corpus / f"{split}.{language}").open("a") as file:
                file.write(extra)
    assert main(command(corpus, tmp_path / "run", "--max-length 40")) == 0
    result = record(tmp_path / "run")
    assert result["data"]["skipped"] == {"empty": 1, "too_long": 1} and result["data"]["pairs"] == 60
    assert result["scores"]["validation"]["sentences"] == 9


def test_tensorboard_gets_the_metrics(corpus, tmp_path):
    assert main(command(corpus, tmp_path, "--tracker tensorboard")) == 0
    events = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("loss")
    assert {event.step: event.value for event in events} == pytest.approx(metric(tmp_path, "loss"))


@pytest.mark.parametrize(
    "flags",
    ["--precision bf16", "--tokenizer word", "--tokenizer byte-bpe", "--position-encoding learned --d-k 4"],
)
def test_variations_train(corpus, tmp_path, flags):
    assert main(command(corpus, tmp_path, flags)) == 0
    losses = list(metric(tmp_path, "validation_loss").values())
    assert math.isfinite(losses[-1]) and losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dropout 1.5", "dropout must be from 0"),
        ("--learning-rate nan", "--learning-rate must be a number"),
        ("--num-heads 5", "--num-heads"),
        ("--minutes 1", "both --steps and --minutes"),
        ("--vocab-size 100", "--vocab-size must be more than 260"),
        ("--max-length 2", "No training pair is left"),
        ("--tracker nosuch", "--tracker must be one of"),
        ("--precision fp16", "fp16 needs a GPU"),
        ("--test", "no test split"),
        ("--private", "--push-to-hub"),
        ("--settings nosuch.toml", "Cannot read settings"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_the_folder_usable(corpus, tmp_path, capsys, flags, message):
    assert main(command(corpus, tmp_path, flags)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run.json").exists()


def test_a_sentence_that_could_not_be_scored_is_found_before_training(tmp_path, capsys):
    corpus = write_corpus(tmp_path / "corpus")
    (corpus / "test.en").write_text("A dog.\n" + "the " * 5000)
    (corpus / "test.de").write_text("Ein Hund.\nDer Hund.")
    assert main(command(corpus, tmp_path / "run", "--test")) == 1
    assert "test pair 2 has 5,001 tokens" in capsys.readouterr().err
    assert not (tmp_path / "run/run.json").exists()


def test_training_pairs_are_never_reported_as_a_test_set(corpus, tmp_path, capsys):
    for language in ("en", "de"):
        shutil.copy(corpus / f"train.{language}", tmp_path / f"my_test.{language}")
    assert main(command(tmp_path / "my_test", tmp_path / "run", "--test")) == 1
    assert "no test split" in capsys.readouterr().err


def test_the_weights_are_as_readable_as_the_other_files(trained):
    assert (trained / "model.safetensors").stat().st_mode == (trained / "config.json").stat().st_mode


@pytest.mark.parametrize(("penalty", "stops"), [(1.5, True), (0.6, None)])
def test_a_strong_length_penalty_makes_generate_stop_early(corpus, tmp_path, penalty, stops):
    assert main(command(corpus, tmp_path, f"--beams 2 --length-penalty {penalty}", "--steps 1")) == 0
    saved = json.loads((tmp_path / "generation_config.json").read_text())
    assert (saved["length_penalty"], saved.get("early_stopping")) == (penalty, stops)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--vocab-size 1000000000", "--vocab-size must be from 1 to 1,000,000"),
        ("--d-model 100000", "--d-model must be"),
        ("--d-model 65536 --d-ff 65536 --encoder-layers 1000", "Lower --d-model"),
        ("--encoder-layers 1000000", "--encoder-layers must be"),
        (f"--warmup {10**400}", "--warmup must be"),
        ("--settings deep.json", "Cannot read settings"),
        ("--settings deep.toml", "Cannot read settings"),
        ("--settings table.toml", "dropout holds a table"),
        ("--from caf\udce9", "--from holds a name that is not UTF-8"),
        ("--tracker wandb", "pip install wandb"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_what_cannot_work_is_refused_before_the_data_is_read(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vanilla_transformer.training.monitor.get_available_trackers", list)
    (tmp_path / "deep.json").write_text("[" * 100_000)
    (tmp_path / "deep.toml").write_text("dropout = " + "[" * 100_000)
    (tmp_path / "table.toml").write_text("[dropout" + ".a" * 2000 + "]")
    assert main(command("no-such-corpus", "run", flags)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_several_settings_files_are_all_used(corpus, tmp_path):
    (tmp_path / "a.toml").write_text("dropout = 0.4\nseed = 1")
    (tmp_path / "b.json").write_text('{"seed": 2}')
    flags = f"--settings {tmp_path}/a.toml --settings {tmp_path}/b.json"
    assert main(command(corpus, tmp_path / "run", flags, "--steps 1")) == 0
    assert record(tmp_path / "run")["settings"].items() >= {"dropout": 0.4, "seed": 2}.items()


def test_a_tracking_service_gets_the_runs_name(corpus, tmp_path, monkeypatch):
    wandb = Mock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    monkeypatch.setattr("vanilla_transformer.training.monitor.get_available_trackers", lambda: ["wandb"])
    assert main(command(corpus, tmp_path / "en-de", "--tracker wandb", "--steps 1")) == 0
    assert wandb.init.call_args.kwargs["project"] == "en-de"
    assert "validation_bleu" in wandb.init().log.call_args.args[0] and wandb.init().finish.called


def test_eager_attention_keeps_the_fused_kernel_from_every_command(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("torch.nn.functional.scaled_dot_product_attention", lambda *_, **__: 1 / 0)
    eager = ["--attn-implementation", "eager"]
    assert main([*command(corpus, tmp_path, length="--steps 1"), *eager]) == 0
    assert main(["evaluate", "--model", str(tmp_path), "--data", str(corpus), *eager]) == 0
    with pytest.raises(ZeroDivisionError):
        main(["translate", "--model", str(tmp_path), "A dog."])
