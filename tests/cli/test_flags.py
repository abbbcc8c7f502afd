"""Every flag of every command reaches what it controls.

A case is (flags for both runs, the flag, a check). The check must fail without the flag, and hold with it.
"""

import json
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset, DatasetDict
from opus import PAIRS
from runs import free_port, record, write_corpus
from sharing.conftest import hub  # noqa: F401
from sharing.stand_in_hub import Repository

from vanilla_transformer import Translator
from vanilla_transformer.cli import COMMANDS, flags_by_keyword, main
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.pytorch.engine import TorchEngine
from vanilla_transformer.inference.translator import BareTranslator
from vanilla_transformer.training import compiling, loss
from vanilla_transformer.training.fine_tuning import Anchor
from vanilla_transformer.training.loop import Loop

RELEASED = Path(__file__).parents[1] / "released/ad02aac/finished"  # another model, with two directions
TEXT = "The man sees the ball."
SHAPE = "--d-model 16 --d-ff 16 --encoder-layers 1 --decoder-layers 1 --num-heads 2 --vocab-size 330"
USUAL = {
    "train": f"--data corpus --source en --target de --output out {SHAPE} --steps 3 --batch-tokens 128 "
    "--beams 1 --average 2 --average-spacing 0.4 --warmup 1 --max-length 60",
    "translate": "--model model",
    "evaluate": "--model model --data corpus --source en --target de",
    "average": "--model model model/checkpoints/step-000000300.safetensors --output out",
    "data": "--data corpus --source en --target de",
    "explain": f"'{TEXT}' --model model --output page.html",
    "export": "--model model --to ctranslate2 --output out",
    "serve": "--model model --port 0",
    "push": "--model model --repo user/new",
}


def says(text):
    return lambda run: text in run.printed


def works(run):
    return run.status == 0


def wrote(name):
    return lambda run: name in run.files


def opened_the_other_model(run):
    return run.translators and run.translators[0].model.config.d_model == 8


def opened(check):
    return lambda run: run.translators and check(run.translators[0])


def model_flags(target="--target de"):
    return [
        (target, "--model other", opened_the_other_model),
        (f"--model user/model {target}", "--revision old", opened_the_other_model),
    ]


def reading_flags(data="--data"):
    return [
        (f"{data} owner/configs", "--data-config de-en", works),
        (f"{data} source-column.csv", "--source-column a", works),
        (f"{data} target-column.csv", "--target-column b", works),
        (f"{data} quoted.tsv", "--quotes csv", lambda run: run.columns[0].quotes == "csv"),
        (f"{data} latin.tsv", "--encoding latin-1", works),
    ]


DATA_FLAGS = [
    *reading_flags(),
    ("--data missing", "--data corpus", works),
    ("--source fr", "--source en", works),
    ("--target fr", "--target de", works),
]
DEVICE = ("", "--device mps", says("--device is mps"))
ATTENTION = (
    "",
    "--attn-implementation eager",
    opened(lambda x: x.model.config._attn_implementation == "eager"),
)
SEARCH_FLAGS = [
    ("", "--beams 3", lambda run: run.searches[-1][0] == 3),
    ("", "--length-penalty 0.25", lambda run: run.searches[-1][1] == 0.25),
    ("", "--extra-length 7", opened(lambda x: x._engine.extra_length == 7)),
    ("", "--dtype int8", opened(lambda x: x._engine.int8)),
    ("", "--batch-size 5", opened(lambda x: x._engine.batch_size == 5)),
    ("", "--ensemble model", opened(lambda x: x._others)),
    DEVICE,
    ATTENTION,
]
DIRECTION_FLAGS = [("--model other", "--source en", works), ("--model other", "--target de", works)]
TERMS = [("", "--glossary terms.tsv", says("Kugel")), ("", "--memory approved.tsv", says("Herr"))]


def with_text(cases):
    return [(f"{both} --input in.txt", *rest) for both, *rest in cases]


def other_weights(run):
    return (
        run.status == 0 and run.files["out/model.safetensors"] != run.without.files["out/model.safetensors"]
    )


def searched_with(name, value):
    return lambda run: json.loads(run.files["out/generation_config.json"]).get(name) == value


RECIPE = (
    "--d-model 24, --d-ff 8, --num-heads 1, --d-k 4, --d-v 4, --encoder-layers 2, --decoder-layers 2, "
    "--position-encoding learned, --initializer-factor 1, --tokenizer word, --vocab-size 310, "
    "--embedding-factor 1, --logit-factor 1, --initializer random, --steps 2, --batch-tokens 200, "
    "--length-groups 1, --max-length 28, --augment 0.9, --seed 1, --optimizer adam, --learning-rate 0.01, "
    "--bias-rate 2, --spelling-rate 1, --schedule inverse-sqrt, --warmup 2, --adam-beta1 0.5, "
    "--adam-beta2 0.5, --adam-epsilon 0.1, --weight-decay 1, --bias-decay 0, "
    "--clip-norm 0.001, --dropout 0.5, "
    "--label-smoothing 0.5, --shortlist 0.1, --average 1, --average-spacing 0.9, --preset tiny, "
    "--settings seed.toml, --precision bf16"
)
CASES = {
    "train": [
        *DATA_FLAGS,
        *(("", each, other_weights) for each in RECIPE.split(", ")),
        ("--dropout 0.3", "--consistency 2", other_weights),
        ("", "--epochs 0.1 --steps=", lambda run: run.record["steps"] != 3),
        ("", "--minutes 0.001 --steps=", lambda run: run.record["settings"]["minutes"] == 0.001),
        (
            "--d-model 8 --d-ff 8 --vocab-size= --from other --anchor 0",
            "--anchor 5",
            lambda run: run.anchored,
        ),
        (
            "--d-model 8 --d-ff 8 --vocab-size= --from other --anchor 0",
            "--replay 2",
            lambda run: run.replayed > 20,
        ),
        ("--d-model 8 --d-ff 8 --vocab-size=", "--from other", says("Parent: BLEU")),
        ("--d-model 8 --d-ff 8 --vocab-size= --from user/model", "--revision old", works),
        ("", "--beams 2", searched_with("num_beams", 2)),
        ("--beams 2", "--length-penalty 0.25", searched_with("length_penalty", 0.25)),
        ("", "--output elsewhere", wrote("elsewhere/run.json")),
        ("", "--both-directions", says("de to en")),
        ("--both-directions", "--monolingual text.de", lambda run: run.record["back_translated"]),
        ("", "--clean", wrote("out/dropped.jsonl")),
        ("", "--test", says("corpus, test")),
        ("", "--teacher model", says("Student")),
        ("", "--continue model", says("Give a whole length")),
        ("--steps 6 --learning-rate 1e-30", "--patience 1", lambda run: run.record["stopped_early"]),
        ("--save-every 1", "--keep-checkpoints 3", wrote("out/checkpoints/step-000000001.safetensors")),
        ("", "--save-every 1", lambda run: run.saves == 3),
        ("", "--micro-batch-tokens 32", lambda run: run.passes > run.without.passes),
        ("", "--compile", says("it would be compiled")),
        DEVICE,
        ATTENTION,
        ("", "--tracker tensorboard", lambda run: any("out/logs/" in name for name in run.files)),
        ("", "--license mit", lambda run: b"license: mit" in run.files["out/README.md"]),
        ("", "--push-to-hub user/new", lambda run: run.repo),
        ("--push-to-hub user/new", "--private", lambda run: run.repo.private),
    ],
    "translate": [
        *with_text([*model_flags(), *SEARCH_FLAGS, *DIRECTION_FLAGS, *TERMS]),
        (
            "--input corpus/val.en",
            "--input in.txt",
            lambda run: run.printed.startswith("Der Mann sieht den Ball."),
        ),
        ("--input latin.txt", "--encoding latin-1", works),
        ("--input in.txt", "--output out.txt", wrote("out.txt")),
        ("--input in.md --output old.md", "--overwrite", works),
        ("--input in.txt", "--jsonl", says('"confidence"')),
        ("--input in.txt", "--n-best 2", lambda run: run.printed.count('"score"') == 2),
    ],
    "evaluate": [
        *model_flags(),
        *DATA_FLAGS,
        *SEARCH_FLAGS,
        ("", "--split validation", says("corpus, validation")),
        ("--data= --references corpus/test.de", "--hypotheses corpus/test.de", says("BLEU 100.00")),
        ("", "--references corpus/test.en", says("nrefs:2")),
        ("", "--baseline other", says("Baseline: BLEU 0.")),
        ("", "--tokenize char", says("tok:char")),
        ("", "--report", says("Length ratio")),
        ("", "--memory approved.tsv", says("In the memory")),
        ("", "--output out.de", wrote("out.de")),
        ("--output old.md", "--overwrite", works),
        ("", "--json", says('{"bleu"')),
    ],
    "average": [("", "--model model other", says("different")), ("", "--output new", wrote("new/README.md"))],
    "data": [
        *DATA_FLAGS,
        ("--jsonl", "--split test", lambda run: run.printed.count("\n") == 3),
        ("", "--clean", says("Cleaning dropped")),
        ("", "--jsonl", says('{"')),
        ("--clean --data copies.tsv", "--dropped", says('"reason"')),
    ],
    "explain": [
        *model_flags(),
        *DIRECTION_FLAGS,
        DEVICE,
        ("", "--output new.html", wrote("new.html")),
        ("", "--beams 3", lambda run: run.searches[-1][0] == 3),
    ],
    "export": [
        *(
            (both, given, lambda run: b">>de<<" in run.files["out/tokenizer.json"])
            for both, given, _ in model_flags("")
        ),
        *reading_flags("--lexicon"),
        ("", "--to marian", wrote("out/model.safetensors")),
        ("", "--output elsewhere", wrote("elsewhere/model.bin")),
        (
            "",
            "--quantization int8",
            lambda run: len(run.files["out/model.bin"]) < len(run.without.files["out/model.bin"]),
        ),
        ("", "--lexicon corpus", wrote("out/vmap.txt")),
    ],
    "serve": [
        *model_flags(""),
        *SEARCH_FLAGS,
        *TERMS,
        ("", "--host 127.0.0.2", says("http://127.0.0.2:")),
        ("", f"--port {(PORT := free_port())}", says(f":{PORT}/")),
        ("", "--api-key secret", says("plain 400")),
        ("", "--allow-origin https://a.example", says("origin 200")),
        ("", "--allow-host a.example", says("host 200")),
        ("", "--timeout 77", says("'work_seconds': 77")),
        ("", "--corrections new.jsonl", wrote("new.jsonl")),
    ],
    "push": [
        ("", "--model other", lambda run: b">>de<<" in run.repo.files["tokenizer.json"]),
        ("--repo user/elsewhere", "--repo user/new", lambda run: run.repo),
        ("", "--private", lambda run: run.repo.private),
    ],
}


def command_line(command, *layers):
    """A later flag replaces an earlier one, and `--flag=` removes it."""
    words, flags = [], {}
    for word in shlex.split(" ".join([USUAL[command], *layers])):
        if word.startswith("--"):
            flags[word.rstrip("=")] = words = None if word.endswith("=") else [word]
        else:
            (words if flags else flags.setdefault("", words)).append(word)
    return [command, *(word for each in flags.values() for word in each or [])]


def lay_out(trained):
    Path("model").symlink_to(trained)
    shutil.copytree(RELEASED, "other")
    write_corpus(Path("corpus"), train=40, val=3)
    rows = [f"{en}\t{de}\n" for en, de in PAIRS[:30]]
    files = {
        "corpus/test.en": "".join(f"{en}\n" for en, _ in PAIRS[50:53]),
        "corpus/test.de": "".join(f"{de}\n" for _, de in PAIRS[50:53]),
        "text.de": "".join(f"{de}\n" for _, de in PAIRS[60:70]),
        "source-column.csv": "id,a,de\n"
        + "".join(f'{i},"{en}","{de}"\n' for i, (en, de) in enumerate(PAIRS[:30])),
        "target-column.csv": "id,en,b\n"
        + "".join(f'{i},"{en}","{de}"\n' for i, (en, de) in enumerate(PAIRS[:30])),
        "quoted.tsv": "".join(rows),
        "copies.tsv": "".join(rows * 2),
        "terms.tsv": "en\tde\nball\tKugel\n",
        "approved.tsv": f"en\tde\n{TEXT}\tDer Herr sieht den Ball.\n",
        "seed.toml": "seed = 1",
        **dict.fromkeys(["in.txt", "in.md", "old.md"], TEXT),
    }
    for name, text in files.items():
        Path(name).write_text(text, "utf-8")
    Path("latin.tsv").write_text("".join(rows), "latin-1")
    Path("latin.txt").write_text("Café", "latin-1")


def ask_server(server, _sockets):
    from starlette.testclient import TestClient

    client = TestClient(server.config.app, base_url="http://localhost")
    for name, headers in {
        "origin": {"origin": "https://a.example"},
        "host": {"host": "a.example"},
        "plain": {},
    }.items():
        answer = client.post("/translate", json={"q": TEXT, "source": "en", "target": "de"}, headers=headers)
        print(name, answer.status_code, answer.text)
    print(server.config.http.keywords)


@pytest.fixture
def run(trained, hub, tmp_path, monkeypatch, capsys):  # noqa: F811
    """Runs a command in a new folder, and returns what it did."""
    now = SimpleNamespace()

    def spy(owner, name, note):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **kwargs: (note(*args), real(*args, **kwargs))[1])

    def count(name):
        return lambda *_: vars(now.run).update({name: getattr(now.run, name) + 1})

    def load_dataset(name, config):
        if config != "de-en":
            raise ValueError("Config name is missing.")
        return DatasetDict(train=Dataset.from_list([{"en": en, "de": de} for en, de in PAIRS[:30]]))

    def compiled(*_):
        raise UserError("Here it would be compiled.")

    from vanilla_transformer.data import corpus

    spy(BareTranslator, "__init__", lambda translator, *_: now.run.translators.append(translator))
    spy(TorchEngine, "search", lambda _, __, beams, alpha, *rest: now.run.searches.append((beams, alpha)))
    spy(corpus, "read_source", lambda _, columns: now.run.columns.append(columns))
    spy(Loop, "save", count("saves"))
    spy(Loop, "run", lambda loop: vars(now.run).update(replayed=sum(len(x[2]) for x in loop.active.replay)))
    spy(loss.Loss, "forward", count("passes"))
    spy(Anchor, "add_gradient", count("anchored"))
    monkeypatch.setattr(compiling, "compiled", compiled)
    monkeypatch.setattr("vanilla_transformer.data.sources.load_dataset", load_dataset)
    monkeypatch.setattr("vanilla_transformer.sharing.card.draw_curve", lambda *_: False)  # it is slow
    monkeypatch.setattr("vanilla_transformer.training.monitor.EXTRA_LENGTH", 0)  # these models ramble
    monkeypatch.setattr("uvicorn.Server.run", ask_server)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: None)
    latest, old = (
        {x.name: x.read_bytes() for x in folder.iterdir() if x.is_file()} for folder in (trained, RELEASED)
    )
    hub.repos["user/model"] = Repository(files=latest, earlier={"old": Repository(files=old)})
    hub.repos["user/model"].earlier[Repository(files=old).sha] = Repository(files=old)
    done = {}

    def run(argv):
        if tuple(argv) not in done:
            (folder := tmp_path / str(len(done))).mkdir()
            monkeypatch.chdir(folder)
            lay_out(trained)
            now.run = done[tuple(argv)] = SimpleNamespace(translators=[], searches=[], columns=[])
            vars(now.run).update(saves=0, passes=0, anchored=0)
            capsys.readouterr()
            now.run.status = main(argv)
            now.run.printed, now.run.repo = "".join(capsys.readouterr()), hub.repos.pop("user/new", None)
            now.run.files = {x.as_posix(): x.read_bytes() for x in Path().rglob("*") if x.is_file()}
            now.run.record = record(Path("out")) if "out/run.json" in now.run.files else None
        return done[tuple(argv)]

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_has_a_case(command):
    assert {given.split()[0] for _, given, _ in CASES[command]} == set(flags_by_keyword(command).values())


@pytest.mark.parametrize(
    ("command", "part"),
    [
        *((x, slice(None)) for x in COMMANDS if x != "train"),
        *(("train", slice(i, None, 3)) for i in range(3)),
    ],
    ids=str,
)
def test_each_flag_reaches_what_it_controls(run, command, part):
    ignored = []
    for both, given, check in CASES[command][part]:
        without, with_flag = run(command_line(command, both)), run(command_line(command, both, given))
        without.without = with_flag.without = without
        if check(without) or not check(with_flag):
            ignored.append((given, without.printed[-200:], with_flag.printed[-200:]))
    assert not ignored


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        *(
            ("evaluate", f"--data= --hypotheses corpus/test.de --references corpus/test.de {given}")
            for given in ("--beams 2", "--split test", "--revision old", "--source-column 2", "--overwrite")
        ),
        ("evaluate", "--overwrite"),
        ("export", "--data-config de-en"),
        ("export", "--encoding latin-1"),
        ("data", "--clean --dropped --split test"),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused_by_name(run, command, flags):
    name = [word for word in flags.split() if word.startswith("--")][-1]
    done = run(command_line(command, flags))
    assert done.status == 1 and f"error: {name} " in done.printed


def test_an_option_that_would_have_no_effect_is_refused_by_name(exported):
    for folder in (exported, RELEASED.with_name("unfinished")):
        with pytest.raises(UserError, match="cannot be opened with num_beams"):
            Translator.from_pretrained(folder, num_beams=1)
