"""What `explain` returns."""

import html
from pathlib import Path

from ..errors import UserError
from ..runtime.files import check_not_a_models_file, write_atomically
from .observations import Observations
from .page import render

TITLE = b"<title>One sentence through a Transformer</title>"  # near the start of every page


def check_replaceable(path: Path) -> None:
    """Refuse a path that holds anything but a page that `explain` wrote."""
    check_not_a_models_file(path)
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1000)
        if start and TITLE not in start:
            raise UserError(f"{path} exists, and is not a page that explain wrote. Choose another `output`.")


class Trace(Observations):
    """Tensors by name, and the page that shows them."""

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        return render(self)

    def save(self, path: str | Path) -> None:
        """Write the page, making its folder if need be. It replaces an earlier page, and no other file."""
        path = Path(path)
        check_replaceable(path)
        page = self.to_html()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() and not path.is_file():  # a pipe or a device
                path.write_text(page, "utf-8")
            else:
                write_atomically(path, lambda draft: draft.write_text(page, "utf-8"), shared_folder=True)
        except OSError as error:
            raise UserError(f"The page cannot be written to {path}: {error.strerror}.") from error

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and script to itself."""
        attributes = 'title="explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.to_html())}"></iframe>'
