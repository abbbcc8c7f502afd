"""A user with only Transformers runs the card's snippet, fine-tunes the model, and shares it again."""

import re
import sys

sys.modules["vanilla_transformer"] = None  # importing it now fails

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
