"""Which web pages may call the server, and by which names it may be reached.

A browser lets any page send requests to 127.0.0.1, and names that page in the `Origin` header. A page can
also point its own domain at 127.0.0.1 (DNS rebinding), which only `Host` shows. So both are checked.
"""

import ipaddress
import logging
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from ...errors import UserError

logger = logging.getLogger(__name__)
MOST_LOGGED = 10  # so many different refusals are logged, as a browser hides their reasons from the page
AUTHORITY = r"(?P<name>\[[0-9a-f:.]+\]|[\w.*-]+)(?::(?:\d{1,5}|\*))?"
HOST, ORIGIN = re.compile(AUTHORITY, re.ASCII), re.compile(rf"[a-z][a-z0-9+.-]*://{AUTHORITY}", re.ASCII)
# The origins of editors' plug-ins and browsers' extensions, which the user installed. No web page has one.
INSTALLED = re.compile(r"(?:vscode-\w+|app|[a-z-]+-extension)://.+")


class Access:
    """In `origins` and `hosts`, `*` matches anything. On a network address, no `hosts` means all of them."""

    def __init__(
        self,
        origins: Iterable[str] = (),
        hosts: Iterable[str] = (),
        loopback: bool = True,
        own_name: str = "",
    ) -> None:
        self.origins, self.hosts = [*map(_origin_option, origins)], [*map(_host_option, hosts)]
        self.loopback = loopback
        self._names = [
            "localhost",
            "*.localhost",
            own_name.lower() or "localhost",
            *(_name(x) for x in self.hosts),
        ]
        self._logged: set[str] = set()

    def refusal(self, headers: Mapping[str, str]) -> str | None:
        """Why a request with these headers is refused, if it is."""
        host, origin = (headers.get(name, "").lower() for name in ("host", "origin"))
        if host and not self._answers_to(name := _name(host)):
            problem = (
                f"This server does not answer to the name {(name or host)[:100]!a}. --allow-host allows it."
            )
        elif origin and not (self.allows_origin(origin) or self._is_own_page(origin, host, headers)):
            problem = f"This server does not answer pages from {origin[:100]!a}. --allow-origin allows them."
        else:
            return None
        if problem not in self._logged and len(self._logged) < MOST_LOGGED:
            self._logged.add(problem)
            logger.warning("A request was refused. %s", problem)
        return problem

    def allows_origin(self, origin: str) -> bool:
        return bool(INSTALLED.fullmatch(origin)) or _matches(origin.lower(), self.origins)

    def _answers_to(self, name: str) -> bool:
        if _matches(name, self._names) or not (self.loopback or self.hosts):
            return True
        try:
            return ipaddress.ip_address(name.strip("[]")).is_loopback or not self.loopback
        except ValueError:
            return False

    def _is_own_page(self, origin: str, host: str, headers: Mapping[str, str]) -> bool:
        """A proxy may rewrite `Host`. Over HTTPS the browser sends its verdict, which no page can forge."""
        if site := headers.get("sec-fetch-site"):
            return site == "same-origin"
        return origin in (
            f"{scheme}://{each}" for scheme in ("http", "https") for each in (host, *self.hosts)
        )


def _name(host: str) -> str:
    """The host's name, without its port. It is "" if the host is malformed."""
    found = HOST.fullmatch(host)
    return found["name"].removesuffix(".") if found else ""


def _matches(value: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(value, pattern.replace("[", "[[]")) for pattern in patterns)


def _origin_option(given: str) -> str:
    """As a browser would send it: in lower case, with no final slash and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", given.strip().lower().removesuffix("/"))
    if origin not in ("*", "null") and not ORIGIN.fullmatch(origin):
        raise UserError(
            f"`allow_origin` takes a scheme and a host in ASCII, with no path, as in https://example.org "
            f"or http://localhost:3000. {given!r} is not one."
        )
    return origin


def _host_option(given: str) -> str:
    if not HOST.fullmatch(host := given.strip().lower()):
        raise UserError(f"`allow_host` takes a name in ASCII, as in translate.example.org, not {given!r}.")
    return host
