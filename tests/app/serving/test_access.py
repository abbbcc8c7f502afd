"""Foreign names appear only as the values of headers, sent to the test's own server."""

import pytest
from asking import DE, EN, client, post, upload

from vanilla_transformer import Translator
from vanilla_transformer.app.serving.server import Access
from vanilla_transformer.errors import UserError

HERE, PROXY = "127.0.0.1:5000", "mt.example"
ON_NETWORK, BEHIND_PROXY = {"address": "0.0.0.0"}, {"hosts": [f"{PROXY.upper()}:8443"]}


@pytest.mark.parametrize(
    ("options", "host", "origin", "site", "flag"),
    [
        ({}, HERE, "", "", None),
        ({}, "LocalHost:80", "http://localhost:80", "", None),
        ({}, "[::1]:5000", "http://[::1]:5000", "same-origin", None),
        ({}, HERE, "https://elsewhere.example", "", "--allow-origin"),
        ({}, HERE, "http://127.0.0.1:3000", "same-site", "--allow-origin"),
        ({}, HERE, "http://127.0.0.1:3000", "", "--allow-origin"),
        ({}, HERE, "null", "", "--allow-origin"),
        ({}, "elsewhere.example", "http://elsewhere.example", "same-origin", "--allow-host"),
        ({}, "localhost.elsewhere.example", "", "", "--allow-host"),
        ({}, "127.0.0.1.elsewhere.example", "", "", "--allow-host"),
        ({}, "localhost:1@elsewhere.example", "", "", "--allow-host"),
        ({}, "0.0.0.0:5000", "", "", "--allow-host"),
        ({"origins": ["HTTPS://App.example:443/"]}, HERE, "https://app.example", "cross-site", None),
        ({"origins": ["https://app.example"]}, HERE, "http://app.example", "", "--allow-origin"),
        ({"origins": ["https://app.example"]}, HERE, "https://app.example.net", "", "--allow-origin"),
        ({}, HERE, "vscode-webview://1a2b", "cross-site", None),
        ({}, HERE, "moz-extension://1a2b", "", None),
        ({}, HERE, "https://my-extension", "", "--allow-origin"),
        ({}, "mt.localhost", "", "", None),
        ({"origins": ["http://[::1]:*"]}, HERE, "http://[::1]:3000", "", None),
        ({"origins": ["*"]}, "elsewhere.example", "", "", "--allow-host"),
        # A proxy passes `Host` on, drops its port, or replaces it.
        (BEHIND_PROXY, f"{PROXY}:8443", f"https://{PROXY}:8443", "same-origin", None),
        (BEHIND_PROXY, PROXY, f"http://{PROXY}:8443", "", None),
        (BEHIND_PROXY, PROXY, f"http://{PROXY}:8080", "", "--allow-origin"),
        ({"hosts": [PROXY]}, HERE, f"http://{PROXY}", "", None),
        ({}, HERE, f"https://{PROXY}", "same-origin", None),
        (BEHIND_PROXY, PROXY, "https://elsewhere.example", "", "--allow-origin"),
        ({"hosts": ["*"]}, PROXY, "https://elsewhere.example", "", "--allow-origin"),
        (ON_NETWORK, "my_box:5000", "http://my_box:5000", "", None),
        (ON_NETWORK, "my_box:5000", "https://elsewhere.example", "", "--allow-origin"),
        (ON_NETWORK | BEHIND_PROXY, "192.0.2.7:5000", "", "", None),
        (ON_NETWORK | BEHIND_PROXY, "elsewhere.example", "", "", "--allow-host"),
    ],
)
def test_who_is_refused_and_which_flag_would_let_them_in(options, host, origin, site, flag):
    problem = Access(**options).refusal({"host": host, "origin": origin, "sec-fetch-site": site})
    assert flag in problem if flag else problem is None


@pytest.mark.parametrize(
    "options", [{"origins": ["app.example"]}, {"origins": ["https://a.example/x"]}, {"hosts": ["http://a"]}]
)
def test_an_option_that_could_never_match_is_refused(options):
    with pytest.raises(UserError, match="as in"):
        Access(**options)


@pytest.mark.parametrize("headers", [{"Origin": "https://elsewhere.example"}, {"Host": "elsewhere.example"}])
def test_every_route_refuses_a_stranger(url, headers):
    preflight = headers | {"Access-Control-Request-Method": "POST"}
    answers = [
        client.get(f"{url}/{route}", headers=headers) for route in ("", "languages", "download_file/a")
    ]
    answers += [post(url, headers=headers), client.options(f"{url}/translate", headers=preflight)]
    assert [(x.status_code, "access-control-allow-origin" in x.headers) for x in answers] == [
        (403, False)
    ] * 5
    assert client.get(url).headers["content-security-policy"].endswith("frame-ancestors 'self'")


def test_an_allowed_page_can_read_answers_and_a_download_is_behind_the_proxy(serving, exported):
    origin = {"Origin": "https://app.example"}
    with serving(Translator.from_pretrained(exported), access=Access([origin["Origin"]], [PROXY])) as url:
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "content-type"}
        preflight, answer = (
            client.options(f"{url}/translate", headers=origin | asking),
            post(url, headers=origin),
        )
        pages = [client.get(f"{url}/languages", headers=headers) for headers in (origin, {})]
        forwarded = {"Host": PROXY, "X-Forwarded-Proto": "https", "X-Forwarded-Prefix": "/mt/"}
        download = upload(url, "notes.en", EN.encode(), forwarded).json()["translatedFileUrl"]
    assert preflight.is_success and answer.json() == {"translatedText": DE}
    assert {x.headers["access-control-allow-origin"] for x in (preflight, answer)} == {origin["Origin"]}
    assert ["access-control-allow-origin" in x.headers for x in pages] == [True, False]
    assert download.startswith(f"https://{PROXY}/mt/download_file/")
