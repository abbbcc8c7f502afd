"""Web pages that are one file, with their styles and scripts inside."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(package: str, /, **values: Any) -> str:
    """Fill the Jinja template `static/page.html` of a package. It includes the other files of that folder."""
    templates = Environment(
        loader=PackageLoader(package, "static"), autoescape=True, undefined=StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html").render(values)
