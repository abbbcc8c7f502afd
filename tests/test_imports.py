"""What is imported when, each in a new process."""

import subprocess
import sys
from dataclasses import fields

import pytest
from runs import write_corpus

import vanilla_transformer
from vanilla_transformer.cli import build_parser
from vanilla_transformer.runtime.devices import PRECISIONS
from vanilla_transformer.tokenization_vanilla_transformer import KINDS
from vanilla_transformer.training.settings import Settings

HEAVY = "{'torch', 'transformers', 'datasets'} & sys.modules.keys()"


def run(code):
    done = subprocess.run([sys.executable, "-c", f"import sys\n{code}"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_a_mistake_and_an_exported_model_import_nothing_heavy(exported):
    commands = [["--help"], ["--version"], ["train", "--help"], ["train", "--minuts", "1"]]
    commands.append(["translate", "--model", str(exported), "The man sees the <b>ball</b>."])
    output = run(f"""
from contextlib import suppress
from vanilla_transformer import Translator
from vanilla_transformer.cli import main
for argv in {commands}:
    with suppress(SystemExit):
        main(argv)
print(Translator.from_pretrained({str(exported)!r}).score(["A man."], ["Ein Mann."])[0] < 0, {HEAVY})
""")
    assert output.splitlines()[-2:] == ["Der Mann sieht den <b>Ball</b>.", "True set()"]


@pytest.mark.parametrize(
    "imports",
    [
        "import transformers, vanilla_transformer",
        "import vanilla_transformer, importlib.util; importlib.util.find_spec('transformers')",
        "from vanilla_transformer.layers import FeedForward",
    ],
)
def test_the_auto_classes_are_registered_in_any_order_of_imports(imports, trained):
    output = run(f"""
{imports}
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
import vanilla_transformer as package
model, tokenizer = (x.from_pretrained({str(trained)!r}) for x in (AutoModelForSeq2SeqLM, AutoTokenizer))
print(type(model) is package.VanillaTransformerForConditionalGeneration)
print(type(tokenizer) is package.VanillaTransformerTokenizer)
""")
    assert output.split() == ["True", "True"]


@pytest.mark.extended
def test_a_class_is_registered_when_it_arrives_though_another_thread_is_importing_transformers():
    output = run("""
import threading, time
import vanilla_transformer as package
thread = threading.Thread(target=__import__, args=["transformers"])
thread.start()
while thread.is_alive() and "vanilla_transformer.configuration_vanilla_transformer" not in sys.modules:
    time.sleep(0.01)
config = package.VanillaTransformerConfig
print(config.model_type in sys.modules["transformers"].CONFIG_MAPPING)
""")
    assert output.split() == ["True"]


def test_every_public_name_is_there_and_no_other():
    assert all(getattr(vanilla_transformer, name) for name in vanilla_transformer.__all__)
    assert set(vanilla_transformer.__all__) <= set(dir(vanilla_transformer))
    assert not hasattr(vanilla_transformer, "evaluate")


def test_the_choices_that_help_lists_without_importing_them_are_the_real_ones():
    assert next(x for x in fields(Settings) if x.name == "tokenizer").metadata["allowed"] == KINDS
    for name in PRECISIONS:
        assert build_parser().parse_args(f"train --data a --output b --precision {name}".split()).precision


def test_train_and_evaluate_load_none_of_the_application_and_train_at_most_12000_lines(tmp_path):
    absent = "evaluate markdown_it rapidfuzz sentencex starlette tantivy text_to_num translate uvicorn"
    corpus = write_corpus(tmp_path / "corpus")
    data = ["--data", str(corpus), "--source", "en", "--target", "de"]
    output = run(f"""
sys.modules |= dict.fromkeys({absent.split() + ["vanilla_transformer.app"]})
from pathlib import Path
from vanilla_transformer.cli import main
assert main(["train", *{data}, "--steps", "2", "--d-model", "32", "--output", {str(tmp_path / "run")!r}]) == 0
ours = [x for name, x in sys.modules.items() if x and name.startswith("vanilla_transformer")]
assert main(["evaluate", *{data}, "--model", {str(tmp_path / "run")!r}]) == 0
print(sum(Path(module.__file__).read_text("utf-8").count("\\n") for module in ours))
""")
    assert 5_000 < int(output.split()[-1]) <= 12_000
