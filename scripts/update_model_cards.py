"""Make the model's present source the stock one, and copy it into each folder of model_cards/.

Run it after changing a file that travels with a model: python scripts/update_model_cards.py
"""

import inspect
import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from vanilla_transformer import (
    VanillaTransformerConfig,
    VanillaTransformerTokenizer,
    attention,
    changes,
    dropout,
    layers,
    modeling_vanilla_transformer,
    saving,
)

FOLDERS = sorted(path.parent for path in Path(__file__).parents[1].glob("model_cards/*/config.json"))


def digests() -> dict[str, str]:
    """The digest of each of the model's classes and functions, as `changes.STOCK` should list them."""
    return {
        name: changes.digest(value)
        for module in (layers, attention, dropout, modeling_vanilla_transformer)
        for name, value in vars(module).items()
        if (inspect.isclass(value) or inspect.isfunction(value))
        and value.__module__ == module.__name__
        and name not in changes.FRAMEWORK
    }


def with_new_digests() -> dict[Path, str]:
    """The source of the two files that record the stock model's digests."""
    listed = "".join(f'    "{name}": "{digest}",\n' for name, digest in digests().items())
    in_changes = re.sub(r"(?ms)^STOCK = \{.*?\}", f"STOCK = {{\n{listed}}}", inspect.getsource(changes))
    in_saving, equation = inspect.getsource(saving), inspect.getsource(layers.scaled_dot_product_attention)
    for name, source in {"STOCK_FILES": saving.SOURCE, "STOCK_EQUATION": equation}.items():
        in_saving = re.sub(rf'(?m)^{name} = "\w*"', f'{name} = "{saving.text_digest(source)}"', in_saving)
    return {Path(changes.__file__): in_changes, Path(saving.__file__): in_saving}


def files_for(folder: Path) -> dict[str, bytes]:
    """The code that saving writes, and the folder's own settings with the `auto_map` that names it."""
    with TemporaryDirectory() as saved:
        VanillaTransformerConfig().save_pretrained(saved)
        VanillaTransformerTokenizer().save_pretrained(saved)
        files = {path.name: path.read_bytes() for path in Path(saved).glob("*.py")}
        for name in ("config.json", "tokenizer_config.json"):
            auto_map = json.loads(Path(saved, name).read_bytes())["auto_map"]
            settings = json.loads((folder / name).read_bytes()) | {"auto_map": auto_map}
            files[name] = f"{json.dumps(settings, indent=2, sort_keys=True, ensure_ascii=False)}\n".encode()
    return files


if __name__ == "__main__":
    for file, source in with_new_digests().items():
        file.write_text(source, "utf-8", newline="\n")
    for folder in FOLDERS:
        for stale in folder.glob("*.py"):
            stale.unlink()
        for name, content in files_for(folder).items():
            (folder / name).write_bytes(content)
