"""Copy the model's code into each folder of model_cards/, so that it loads without this package.

Run it after changing a file that travels with a model: python scripts/update_model_cards.py
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerTokenizer

FOLDERS = sorted(path.parent for path in Path(__file__).parents[1].glob("model_cards/*/config.json"))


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
    for folder in FOLDERS:
        for name, content in files_for(folder).items():
            (folder / name).write_bytes(content)
