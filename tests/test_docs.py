"""The docs' commands and Python blocks run, on a small corpus, and their links lead somewhere."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import write_reference
from markdown_it import MarkdownIt
from runs import posix_only, record, write_corpus
from sharing.conftest import hub  # noqa: F401

from vanilla_transformer import Translator
from vanilla_transformer.cli import build_parser, main
from vanilla_transformer.training import api

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("model_cards/*/README.md")]
SHELLS = ("bash", "sh")


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page):
    return [(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    found = (shlex.split(part, comments=True) for line in lines for part in line.split(" && "))
    return [words for words in found if words]


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def folder(tmp_path, monkeypatch, trained, hub):  # noqa: F811
    """What the pages take the reader to have. Training is cut short, and on a small corpus."""
    monkeypatch.chdir(tmp_path)
    Path("model_cards").symlink_to(ROOT / "model_cards")
    shutil.copytree(trained, "runs/en-de")
    write_corpus(Path("corpus"))
    Path("guide.md").write_text("# A dog runs\n")
    Path("vectors.bin").write_text("1 64\nman " + " ".join(["0.5"] * 64) + "\n")
    real = api.train

    def train(data, output, **keywords):
        data = "corpus" if data in ("bentrevett/multi30k", "sample") else data
        short = {"preset": "tiny", "minutes": None, "steps": 3, "beams": 1, "source": "en", "target": "de"}
        return real(data, output, **keywords | short)

    monkeypatch.setattr(api, "train", train)
    return tmp_path


@posix_only
@pytest.mark.parametrize(
    "page",
    [x for x in PAGES if "python" in dict(blocks(x)) and x.stem != "tutorial"],
    ids=name,
)
def test_a_pages_python_runs_from_top_to_bottom(page, folder, capsys):
    """The blocks that open an export are run with their results in `tests/sharing/test_commands.py`."""
    if page.stem == "README":
        shutil.rmtree("runs/en-de")  # it trains into that folder
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        if language == "python" and not re.search("en-de-(ct2|marian)", code):
            code = code.replace('evaluate("sample"', 'evaluate("corpus"').replace("USER/", "user/")
            exec(compile(code, name(page), "exec"), names)
    assert len(names) > 2
    if name(page) == "README.md":
        assert "Meine Sneaker sind neu.\n" in capsys.readouterr().out and not names["model"].training
        (push,) = [x for _, block in blocks(page) for x in block.splitlines() if "transformer push" in x]
        assert main(push.replace("USER/", "user/").split()[1:]) == 0
        pushed = Translator.from_pretrained("user/my-translator")
        sources = ["My shoes are new.", "My parents are tired.", "My car is old."]  # it must keep the rest
        expected = ["Meine Sneaker sind neu.", "Meine Eltern sind müde.", "Mein Auto ist alt."]
        assert pushed.translate(sources, target="de") == expected


@posix_only
def test_the_tutorial_can_be_followed(folder, trained, hub, monkeypatch, capsys):  # noqa: F811
    served = []
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: served.append(server))
    for language, block in blocks(ROOT / "docs/tutorial.md"):
        if language == "python":
            exec(block.replace('splits["train"]', 'splits["train"][:300]'), {})
        for program, *argv in commands(block.replace("USER/", "user/")) if language in SHELLS else []:
            if program == "printf":
                subprocess.run(block.splitlines()[0], shell=True, check=True)
            elif program == "vanilla-transformer":
                extra = {
                    "serve": ["--port", "0"],
                    "train": ["--from", str(trained), "--learning-rate", "1e-6"],
                }
                assert main(argv + extra.get(argv[0], [])) == 0, argv
    output = capsys.readouterr().out
    assert '"reason": "copy"' in output and "Die müden Männer kaufen die Schuhe." in output
    assert "**Schuhe**" in Path("notes.de.md").read_text("utf-8") and "`ab-12`" in Path(
        "notes.de.md"
    ).read_text("utf-8")
    assert record(folder / "runs/mine")["status"] == "finished" and served
    assert Translator.from_pretrained("user/my-translator").directions == [("en", "de")]


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_commands_have_real_flags_and_scripts(page):
    for language, block in blocks(page):
        for words in commands(block) if language in SHELLS else []:
            if words[0] == "vanilla-transformer":
                assert build_parser().parse_args(words[1:]).command == words[1]
            assert all((ROOT / word).is_file() for word in words if word.startswith("scripts/"))


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files_and_headings(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    for link in (child.attrs.get("href") or child.attrs.get("src") for child in inline):
        if link and "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


def anchors(page):
    """As GitHub makes them."""
    parsed = tokens(page)
    titles = [
        text.content for tag, text in zip(parsed, parsed[1:], strict=False) if tag.type == "heading_open"
    ]
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in readme] == []


def test_the_reference_is_what_the_source_says_and_has_all_that_the_pages_import():
    reference = write_reference.PAGE.read_text("utf-8")
    assert reference == write_reference.reference(), "run scripts/write_reference.py"
    assert "| None |" not in reference
    code = "\n".join(block for page in PAGES for language, block in blocks(page) if language == "python")
    for module, names in re.findall(r"from vanilla_transformer\.?([\w.]*) import (.*)", code):
        for each in names.split(", ") if module != "layers" else []:
            assert f"### `{f'{module}.' if module else ''}{each}`" in reference


def test_the_manual_stays_short():
    assert sum(len(page.read_text("utf-8").split()) for page in ROOT.glob("docs/*.md")) <= 26_000
