"""Reading a "Copy as cURL" command."""

import shutil
import subprocess

import pytest

from rxaisdk.cli.files.curl import parse_curl
from rxaisdk.cli.files.shell_words import split

from ..support.cli import run
from ..support.sockets import RawServer
from ..support.streams import DATA

CHROME = (DATA / "chrome-copy-as-curl.txt").read_text("utf-8")
POST = "curl http://127.0.0.1/chat -d '{}'"


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("bash"), reason="bash is the oracle")
@pytest.mark.parametrize(
    "words",
    [
        "a'b c'\"d\"e\\ f '' \\\n  g\\\nh",
        r""" "a\"b\\c\$d\e 5$" 'a\b"$(c)`d`' """,
        r"$'\'\\\"\n\r\t\e\q\041\x21\u0021\xc3\xa5\303\245 \\u0041 \\x41'",
    ],
)
def test_words_are_split_as_bash_splits_them(words):
    printed = subprocess.run(["bash", "-c", f"printf '%s\\0' {words}"], capture_output=True)
    assert split(words) == printed.stdout.decode().split("\0")[:-1]


def test_a_command_in_firefoxs_form_is_read():
    copied = parse_curl(
        "curl 'http://127.0.0.1/chat?a[]=1' --globoff \\\n  --compressed \\\n  -X POST \\\n"
        "  -H 'Accept-Encoding: gzip, deflate, br, zstd' -H 'Connection: keep-alive' \\\n"
        "  -H 'Cookie: a=1; b=2' -H 'TE: trailers' \\\n"
        r"""  --data-raw $'{"system":"Bl\xe5b\xe6r \u2013 it\'s \ud83d\ude00\041"}'"""
    )
    assert (copied.url, copied.headers) == ("http://127.0.0.1/chat?a[]=1", {"cookie": "a=1; b=2"})
    assert copied.body == {"system": "Blåbær \u2013 it's 😀!"}


def test_a_command_written_by_hand_is_read():
    copied = parse_curl(f"{POST} -sSN -XPOST -u me:pw -A agent -b a=1 -H'Cookie: b=2' -H 'Accept:'")
    expected = {"authorization": "Basic bWU6cHc=", "user-agent": "agent", "cookie": "a=1; b=2"}
    assert copied.headers == expected


def test_line_ends_and_stray_spaces_change_nothing():
    assert parse_curl(f"\n{CHROME}\n\n".replace("\n", " \r\n")) == parse_curl(CHROME)


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (f"{POST} --proxy=SECRET", "option --proxy cannot"),
        (f"{POST} -sxSECRET", "option -x cannot"),
        (f"{POST} -b SECRET.txt", "--cookie names a file"),
        ("curl http://127.0.0.1 -d @SECRET", "--data names a file"),
        (f"{POST} -H", "--header has no value"),
        (f"{POST} -H SECRET", "Name: value"),
        (f"{POST} SECRET", "one URL"),
        (f'{POST} -H "Key: $SECRET"', "only a shell"),
        (f"{POST} -H $(echo SECRET)", "only a shell"),
        (f"{POST} -H `echo SECRET`", "only a shell"),
        (f"{POST} > SECRET", "only a shell"),
        (f"{POST} ;\n{POST}", "more than one command"),
        (f"{POST} -H 'SECRET", "cut short"),
        ("curl http://127.0.0.1/SECRET", "it is a GET"),
        ("curl http://127.0.0.1 -d SECRET=1", "not a JSON object"),
        ('curl --url ^"http://127.0.0.1/SECRET^" ^\n', "for bash"),
        ('fetch("http://127.0.0.1/SECRET")', "for bash"),
    ],
)
def test_what_cannot_be_honoured_is_named_and_no_value_is_quoted(command, problem):
    with pytest.raises(ValueError, match=problem) as caught:
        parse_curl(command)
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--curl", "-", "Hi"], "no `messages` or `message`"),
        (["http://127.0.0.1/chat", "Hi", "--curl", "-"], "takes the place of the URL"),
        ([], "URL or --curl"),
    ],
)
async def test_misuse_exits_2(arguments, problem):
    status, _, err = await run("chat", *arguments, stdin=POST.encode())
    assert (status, problem in err) == (2, True)


@pytest.mark.parametrize(
    ("name", "more", "cookie"),
    [
        ("no-scheme", [], None),
        ("two-cookies", [], "session=for-this-app; theme=dark; session=for-the-parent-site"),
        ("two-cookies", ["-H", "Cookie: session=mine"], "theme=dark; session=mine"),
    ],
)
async def test_a_copy_is_sent_as_curl_would_send_it(name, more, cookie):
    async with RawServer.answering() as server:
        copied = (DATA / "inputs" / f"curl-{name}.txt").read_text()
        command = copied.replace("PORT", server.origin.rpartition(":")[2]).encode()
        assert await run("chat", "--curl", "-", "Hi", *more, stdin=command) == (0, "Fine\n", "")
    (request,) = server.requests
    assert (request.target, request.headers.get("cookie")) == ("/api/chat", cookie)


def test_a_url_in_the_query_is_no_scheme():
    url = "localhost:3000/chat?back=https://a.test"
    assert parse_curl(f"curl '{url}' -d '{{}}'").url == f"http://{url}"
