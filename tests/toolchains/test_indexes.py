"""A private index stays private. Every index here is a mock on loopback."""

import base64
import hashlib
import http.server
import os
import platform
import threading

import pytest
from support import ANSWER, wheel, write

from traaviis.toolchains.pypi.index import Index

FILE, CONTENT = "tiny-1.0-py3-none-any.whl", wheel("tiny", {"tiny.py": ""})


class Answer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        link = f'<a href="/{FILE}{self.server.fragment}" {self.server.attributes}>{FILE}</a>'
        body = {"/simple/tiny/": link.encode(), f"/{FILE}": CONTENT}.get(self.path, b"")
        if self.server.sign_in not in (None, self.headers["Authorization"]):
            self.send_response(401)
        else:
            self.send_response(
                self.server.faults.pop() if self.server.faults else 200 if body else 404
            )
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_CONNECT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def index(bench, monkeypatch):
    """It is also the proxy for all that is not on loopback, and opens no tunnel."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        server.asked, origin = [], f"http://127.0.0.1:{server.server_port}"
        server.url, server.faults, server.sign_in = f"{origin}/simple", [], None
        server.fragment, server.attributes = f"#sha256={hashlib.sha256(CONTENT).hexdigest()}", ""
        for name in list(os.environ):
            if name.startswith(("UV_", "PIP_", "XDG_")) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        settings = {"http_proxy": origin, "https_proxy": origin, "no_proxy": "127.0.0.1"}
        for name, value in (settings | {"HOME": str(bench.path)}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(bench.path)
        bench.env["TRVS_CACHE_DIR"] = str(bench / "cache")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def went_outside(index):
    return [path for path in index.asked if not path.startswith("/")]


@pytest.mark.parametrize("name", ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "PIP_INDEX_URL"])
def test_an_index_in_a_variable_is_the_only_one(index, monkeypatch, name):
    monkeypatch.setenv(name, f"company={index.url}" if name == "UV_INDEX" else index.url)
    assert Index().urls == [index.url]


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".config/pip/pip.conf", "[global]\nindex-url = {}\n"),
        (".pip/pip.conf", "\ufeff[install]\r\nindex_url={}\r\n"),
        (".config/uv/uv.toml", '[[index]]\nurl = "{}"\ndefault = true\n'),
        (".config/uv/uv.toml", '[pip]\nindex-url = "{}"\n'),
        ("uv.toml", '[[index]]\nurl = "{}"\n[[index]]\nurl = "http://x"\nexplicit = true\n'),
        ("pyproject.toml", '[tool.uv]\nindex-url = "{}"\n'),
    ],
)
def test_an_index_in_a_configuration_file_is_the_only_one(bench, index, file, text):
    bench.write({file: text.format(index.url)})
    assert Index().urls == [index.url]


def test_the_public_index_is_asked_neither_for_what_the_private_one_has_nor_lacks(bench, index):
    bench.env["PIP_INDEX_URL"] = index.url
    assert bench.shell_lab(extra='requirements = ["tiny"]').packed().episode(ANSWER)["reward"] == 1
    bench.shell_lab(extra='requirements = ["absent"]').refuses(
        "TOOLCHAIN_UNAVAILABLE", "pack", "lab"
    )
    assert went_outside(index) == []


def test_the_public_index_comes_last_where_the_user_names_it_too(bench, index):
    bench.env |= {"PIP_INDEX_URL": index.url, "PIP_EXTRA_INDEX_URL": "https://pypi.org/simple"}
    bench.shell_lab(extra='requirements = ["tiny"]').pack()
    assert went_outside(index) == []
    bench.env["UV_HTTP_RETRIES"] = "0"
    bench.shell_lab(extra='requirements = ["absent"]').refuses(
        "TOOLCHAIN_UNAVAILABLE", "pack", "lab"
    )
    assert set(went_outside(index)) == {"pypi.org:443"}


def test_pips_extra_indexes_do_not_hide_a_release_on_the_main_one(bench, index):
    old = {"tiny-0.9-py3-none-any.whl": wheel("tiny", {}, version="0.9")}
    old["index.html"] = '<a href="tiny-0.9-py3-none-any.whl">old</a>'
    write(bench / "stock/tiny", old)
    (bench / "empty").mkdir()
    extras = f"{(bench / 'empty').as_uri()} {(bench / 'stock').as_uri()}"
    conf = f"[global]\nindex-url = {index.url}\nextra-index-url = {extras}\n"
    bench.shell_lab(extra='requirements = ["tiny"]').write({".config/pip/pip.conf": conf})
    bench.pack()
    assert 'version = "1.0"' in (bench / "lab/env.lock").read_text()
    bench.env |= {"PIP_INDEX_URL": (bench / "stock").as_uri(), "PIP_EXTRA_INDEX_URL": index.url}
    bench.shell_lab(extra='requirements = ["tiny<1"]').pack()
    assert 'version = "0.9"' in (bench / "lab/env.lock").read_text()


@pytest.mark.parametrize("file", [".config/pip/pip.conf", "uv.toml"])
def test_settings_that_cannot_be_read_are_refused_before_any_index_is_asked(bench, index, file):
    bench.shell_lab(extra='requirements = ["tiny"]').write({file: "index-url = http://a:secret@b"})
    said = bench.refuses("SETTING_INVALID", "pack", "lab").err
    assert file in said and "secret" not in said
    assert index.asked == []


@pytest.mark.parametrize(
    "oddity",
    [
        {"faults": [503]},
        {"fragment": ""},
        {"fragment": f"#md5={hashlib.md5(CONTENT).hexdigest()}"},
        {"attributes": f'data-requires-python="&gt;={platform.python_version().rstrip("+")}"'},
    ],
    ids=["one 503", "no hash", "another hash", "a patch level"],
)
def test_an_index_may_be_as_odd_as_pip_allows(bench, index, oddity):
    vars(index).update(oddity)
    bench.env["PIP_INDEX_URL"] = index.url
    bench.shell_lab(extra='requirements = ["tiny"]').pack()
    assert hashlib.sha256(CONTENT).hexdigest() in (bench / "lab/env.lock").read_text()


def test_a_password_signs_in_and_enters_no_lock_or_message(bench, index):
    index.sign_in = f"Basic {base64.b64encode(b'me:s3cr@t').decode()}"
    bench.shell_lab(extra='requirements = ["tiny"]')
    wrong = {"PIP_INDEX_URL": index.url.replace("://", "://me:mistaken@")}
    said = bench.refuses("TOOLCHAIN_UNAVAILABLE", "pack", "lab", env=wrong).err
    assert "401" in said and "mistaken" not in said
    bench.env["UV_INDEX"] = f"ours={index.url}"
    bench.env |= {"UV_INDEX_OURS_USERNAME": "me", "UV_INDEX_OURS_PASSWORD": "s3cr@t"}
    assert bench.packed().episode(f"python -m tiny && {ANSWER}")["reward"] == 1
    assert "s3cr" not in (bench / "lab/env.lock").read_text()
