"""A licence is never lost in silence, and a card never stops a model from opening."""

import json
from pathlib import Path

import pytest
from transformers import AutoConfig

from vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from vanilla_transformer.ancestors import terms_in
from vanilla_transformer.data.directions import tagged_targets
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.lineage import ABOUT_TAGS, Card
from vanilla_transformer.sharing.hub import push


@pytest.fixture
def parent(save_model):
    (folder := save_model()).joinpath("README.md").write_text("---\nlicense: mit\n---\n# Parent\n")
    return folder


def licences(lineage):
    return [each["license"] for each in lineage]


def uploaded_card(hub, tmp_path):
    (tmp_path / "card").write_bytes(hub.repos["user/name"].files["README.md"])
    return Card.read(tmp_path / "card")


@pytest.mark.parametrize("line", ["date: 2024-31-01", "size: !!int large", "open: !!bool maybe", "a: [b"])
def test_a_bad_value_in_a_card_loses_neither_the_model_nor_its_licence(parent, line):
    (parent / "README.md").write_text(f"---\nlicense: mit\n{line}\n---\n# Parent\n")
    (found,) = Model.from_pretrained(parent).lineage
    assert found["license"] == "mit" if "date" in line else "license: mit" in found["terms"]


def test_a_licence_of_its_authors_own_keeps_its_name_and_text(hub, parent, tmp_path):
    (parent / "README.md").write_text(
        "---\nlicense: other\nlicense_name: acme\nlicense_link: LICENSE\n---\n# A"
    )
    (parent / "LICENSE").write_text("Only on Sundays.")
    push(parent, "user/parent", private=False)
    for name in parent, "user/parent":
        for part in load_model(name):
            part.save_pretrained(tmp_path / "child")
        assert "Only on Sundays." in (tmp_path / "child" / "NOTICE.md").read_text()
        push(tmp_path / "child", "user/name", private=False)
        metadata, text = uploaded_card(hub, tmp_path)
        assert (metadata["license"], metadata["license_name"]) == ("other", "acme")
        assert "Only on Sundays." in text


def test_terms_are_said_to_be_unknown_if_the_card_is_not_cached(hub, parent, tmp_path):
    push(parent, "user/name", private=False)
    assert licences(Model.from_pretrained("user/name").lineage) == ["mit"]
    for file in (tmp_path / "hub-cache").rglob("README.md"):
        file.unlink()
    Model.from_pretrained("user/name", local_files_only=True).save_pretrained(tmp_path / "child")
    assert "its terms are unknown" in (tmp_path / "child" / "NOTICE.md").read_text()


def test_the_lineage_is_that_of_the_weights_and_of_each_part(parent, tmp_path):
    Model.from_pretrained(parent).save_pretrained(tmp_path / "child")
    child = Model.from_pretrained(tmp_path / "child", config=AutoConfig.from_pretrained(parent))
    child.model.save_pretrained(tmp_path / "part")
    saved = json.loads(Path(tmp_path, "part/config.json").read_text())
    assert licences(child.lineage) == licences(saved["lineage"]) == [None, "mit"]


def test_a_parent_that_was_recorded_without_the_package_outranks_an_older_card(parent):
    (parent / "README.md").write_text("---\nlineage:\n- name: earlier\n---\n")
    records = [{"name": "later", "license": "mit"}, {"name": "earlier"}]
    config = json.loads((parent / "config.json").read_text()) | {"lineage": records}
    (parent / "config.json").write_text(json.dumps(config))
    assert [model["name"] for model in Model.from_pretrained(parent).lineage[1:]] == ["later", "earlier"]


@pytest.mark.parametrize(
    "header, licence",
    [
        ('license: "mit"', {"license": "mit"}),
        ("license: other\nlicense_name: acme", {"license": "other", "license_name": "acme"}),
        ("license: [", {}),
    ],
)
def test_without_the_package_only_a_cards_terms_are_recorded(header, licence):
    text = "# M\n\nIt is in /home/ann.\n\nFor research only.\n\n"
    text += "## Attributes\n\nSee /home/ann.\n\n"
    text += "## Use\n\n### Credit\n\nName Ann.\n\n## Terms\n\n### Fees\n\nNone."
    found = terms_in(f"---\n{header}\n---\n{text}\n\n## Lineage\n\nLicence: older.\n", "")
    assert {key: value for key, value in found.items() if value and key != "terms"} == licence
    assert found["terms"].split()[-6:] == ["For", "research", "only.", "Name", "Ann.", "None."]
    assert "/home/ann" not in found["terms"]


def test_an_adapter_is_pushed_and_opens_with_its_bases_licence(hub, parent, tmp_path, caplog):
    peft = pytest.importorskip("peft")
    model = Model.from_pretrained(parent)
    model.add_adapter(peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["w_q"]))
    model.push_to_hub("user/name")
    model.save_pretrained(tmp_path / "adapter")
    assert "is not saved" not in caplog.text and uploaded_card(hub, tmp_path).metadata["license"] == "mit"
    assert licences(Model.from_pretrained(tmp_path / "adapter").lineage) == [None, "mit"]


@pytest.mark.parametrize(
    ("targets", "listed"), [(["de"], None), (["de", "fr"], None), (["de", "fr"], ["fr"]), (["de", "fr"], [])]
)
def test_the_card_of_push_to_hub_names_the_tags(hub, save_model, tmp_path, targets, listed):
    model = Model.from_pretrained(save_model(directions=[["en", x] for x in targets], tagged_targets=listed))
    model.push_to_hub("user/name")
    text, tagged = uploaded_card(hub, tmp_path).text, tagged_targets(model.config)
    assert [x for x in targets if f"`>>{x}<<`" in text] == tagged and (ABOUT_TAGS in text) == bool(tagged)
