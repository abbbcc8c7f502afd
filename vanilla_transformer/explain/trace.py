"""What `explain` returns."""

import html
from pathlib import Path

from ..errors import UserError
from .observations import Observations
from .page import render


class Trace(Observations):
    """Tensors by name, and the page that shows them."""

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        return render(self)

    def save(self, path: str | Path) -> None:
        """Write the page, making its folder if need be."""
        path, page = Path(path), self.to_html()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise UserError(f"The page cannot be written to {path}: {error.strerror}.") from error

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and script to itself."""
        attributes = 'title="explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.to_html())}"></iframe>'
