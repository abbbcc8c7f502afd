"""A user with only Transformers runs the card's snippet, fine-tunes the model, and shares it again."""

import re
import sys
from pathlib import Path

sys.modules["vanilla_transformer"] = sys.modules["sentencepiece"] = None  # importing them now fails

import torch  # noqa: E402
import transformers  # noqa: E402
from huggingface_hub import ModelCard  # noqa: E402

_, snippet = re.findall(r"```python\n(.*?)```", ModelCard.load("user/first").text, re.DOTALL)
exec(snippet, names := {})
model, tokenizer = names["model"], names["tokenizer"]

batch = tokenizer("The man", text_target="Der Mann", return_tensors="pt")
model(**batch).loss.backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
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
