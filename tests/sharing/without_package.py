"""A user with only Transformers runs the card's snippet, fine-tunes the model, and shares it again."""

import json
import re
import shutil
import sys
from pathlib import Path

sys.modules["vanilla_transformer"] = sys.modules["sentencepiece"] = None  # importing them now fails

import pytest  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from huggingface_hub import ModelCard  # noqa: E402

_, snippet = re.findall(r"```python\n(.*?)```", ModelCard.load("user/first").text, re.DOTALL)
exec(snippet, names := {})
model, tokenizer = names["model"], names["tokenizer"]

batch = tokenizer("The man", text_target="Der Mann", return_tensors="pt")
settings = {"max_steps": 1, "learning_rate": 0.01, "use_cpu": True, "disable_tqdm": True, "report_to": []}
arguments, rows = (
    transformers.Seq2SeqTrainingArguments("trainer", **settings),
    [tokenizer("A", text_target="B")],
)
trainer = transformers.Seq2SeqTrainer(model, arguments, transformers.DataCollatorForSeq2Seq(tokenizer), rows)
trainer.remove_callback(transformers.PrinterCallback)
trainer.train()
model.eval()
for part in (model, tokenizer):
    part.save_pretrained("tuned")
    part.push_to_hub("user/second")

for source in ("tuned", "user/second"):
    again = transformers.AutoModelForSeq2SeqLM.from_pretrained(source, trust_remote_code=True)
    torch.testing.assert_close(again(**batch).logits, model(**batch).logits)
    again = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=True)
    assert again.decode([*batch.input_ids[0].tolist(), -100]) == "The man</s>"

for auto, name in [
    ("AutoModel", "Model"),
    ("AutoModelForTextEncoding", "EncoderModel"),
    ("AutoModelForSequenceClassification", "ForSequenceClassification"),
]:
    getattr(transformers, auto).from_pretrained("tuned", trust_remote_code=True).save_pretrained(name)
    again = getattr(transformers, auto).from_pretrained(name, trust_remote_code=True)
    assert type(again).__name__ == f"VanillaTransformer{name}"

released = Path(__file__).parents[2] / "model_cards/multi30k-en-de"
tokenizer = transformers.AutoTokenizer.from_pretrained(released, trust_remote_code=True)
model = transformers.AutoModelForSeq2SeqLM.from_pretrained(released, trust_remote_code=True)
output = model.generate(**tokenizer("Two dogs are playing in the snow.", return_tensors="pt"))
assert tokenizer.decode(output[0], skip_special_tokens=True) == "Zwei Hunde spielen im Schnee."


def load(folder):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=True)


# An edited equation runs in place of the fused kernel, and is saved as an edit.
file = shutil.copytree("tuned", Path("edited")) / "layers.py"
file.write_text(file.read_text("utf-8").replace("k.mT * scaling", "k.mT * -scaling"), "utf-8")
load("edited").save_pretrained("edited-again")
model = load("tuned")
assert not model.config.changed_code
assert not torch.allclose(load("edited-again")(**batch).logits, model(**batch).logits, atol=1e-3)

# Comments, docstrings and blank lines are no edit.
file = shutil.copytree("tuned", Path("noted")) / "layers.py"
file.write_text(file.read_text("utf-8").replace("Equation 2:", "See\n\n") + "\n# A note\n", "utf-8")
(noted := load("noted")).save_pretrained("noted-again")
assert not noted.config.changed_code

# A layer of the user's own, and a patched class, are not saved, so the weights are refused.
layer = model.model.encoder.layers[0].feed_forward
layer.__class__ = type("Mine", (stock := type(layer),), {})
model.save_pretrained("swapped")
layer.__class__, forward, stock.forward = stock, stock.forward, lambda self, x: x
model.save_pretrained("patched")
stock.forward = forward
activation, stock.activation = stock.activation, staticmethod(torch.nn.functional.gelu)
model.save_pretrained("gelu")
stock.activation = activation
for folder, cause in {"swapped": "Mine", "patched": "FeedForward", "gelu": "FeedForward"}.items():
    with pytest.raises(ValueError, match=f"changed code .*{cause}"):
        load(folder)

del sys.modules["sentencepiece"]  # only a model from OPUS-MT needs it
load("opus").save_pretrained("opus-again")
transformers.AutoTokenizer.from_pretrained("opus", trust_remote_code=True).save_pretrained("opus-again")
tokenizer = transformers.AutoTokenizer.from_pretrained("opus-again", trust_remote_code=True)
assert dict(tokenizer("The man", text_target="Der Mann")) == json.loads(Path("opus.json").read_text())
