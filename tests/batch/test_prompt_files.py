"""`load_prompts`, on files from their real writers."""

import csv
import datetime
import json
import shutil
import subprocess

import pandas
import pytest

from rxaisdk import ChatValueError
from rxaisdk.batch import load_prompts, run_batch
from rxaisdk.testing import ScriptedTransport

from ..support.streams import DATA, reply

INPUTS = DATA / "inputs"
ROWS = [
    {"Question": 'Is "blåbær" sweet, or sour; or\tboth?', "Expected": "10"},
    {"Question": "Two lines:\n- where do I park?", "Expected": ""},
]
LOADED = [{"prompt": row["Question"], "Expected": row["Expected"]} for row in ROWS]
TABLE = [["Support questions"], [], list(ROWS[0]), [*ROWS[0].values()], [], [*ROWS[1].values()]]


@pytest.fixture
def load(tmp_path):
    def load(content, name="p.txt", column=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_prompts(tmp_path / name, column)

    return load


async def sent(prompts):
    transport = ScriptedTransport(lambda _: reply("Fine"))
    results = await run_batch(transport, prompts, concurrency=1).to_list()
    return transport.requests, results


@pytest.mark.parametrize("name", ["p.csv", "p.txt"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_tables_of_the_csv_module(tmp_path, name, delimiter):
    with open(tmp_path / name, "w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(TABLE)
    assert load_prompts(tmp_path / name) == LOADED


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("p.csv", lambda frame, path: frame.to_csv(path, index=False)),
        ("p.xlsx", lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1)),
        ("p.json", lambda frame, path: frame.to_json(path, orient="records")),
        ("p.txt", lambda frame, path: frame.to_json(path, orient="records", indent=2)),
        ("p", lambda frame, path: frame.to_json(path, orient="records", lines=True)),
        ("p.json", lambda frame, path: frame.to_json(path, orient="table", index=False)),
    ],
)
def test_files_of_pandas(tmp_path, name, write):
    write(pandas.DataFrame(ROWS), tmp_path / name)
    assert load_prompts(tmp_path / name) == LOADED


def workbook(path, **sheets):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_text_of_the_sheet_that_has_prompts(tmp_path):
    path, cells = tmp_path / "p.xlsx", [42, 0.1 + 0.2, True, datetime.date(2026, 1, 2)]
    workbook(path, Notes=[["Read me"]], Cases=[["input", *"abc"], cells])
    assert load_prompts(path) == [{"prompt": "42", "a": "0.3", "b": "TRUE", "c": "2026-01-02"}]
    with pytest.raises(ChatValueError, match=r"several sheets have prompts \(A, B\)"):
        load_prompts(workbook(path, A=TABLE, B=TABLE))
    with pytest.raises(ChatValueError, match="the formula in A2 has no stored value"):
        load_prompts(workbook(path, A=[["prompt"], ["=1+1"]]))


@pytest.mark.process
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
@pytest.mark.parametrize("kind", ["xlsx", "csv:Text - txt - csv (StarCalc):59,34,76"])
def test_files_of_libreoffice(tmp_path, kind):
    source = workbook(tmp_path / "p.xlsx", A=[*TABLE, ['="One "&1+1', '=""']])
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    words = "--headless", "--convert-to", kind, "--outdir", tmp_path / "saved", source
    subprocess.run(["soffice", profile, *words], check=True, capture_output=True)
    (saved,) = (tmp_path / "saved").iterdir()
    assert load_prompts(saved) == [*LOADED, {"prompt": "One 2", "Expected": ""}]


@pytest.mark.parametrize(
    "text",
    [
        "Hello, you\nGoodbye, you",
        "What is 1,000 + 2?\nWhat is 2,000 + 3?",
        "What is gcd(12,18)?\nWhat is gcd(3,9)?",
        "Translate: hello\nSummarize: this",
        "Question: why?\nQuestion: how?",
        "Hi\nRank these: cats, input, dogs\nBye",
        '"To be" is from which play?\nA 5" nail\n"Unfinished',
        "[INST] Hi [/INST]\n{name} is here",
    ],
)
def test_prompts_that_only_look_like_something_else(load, text):
    assert load(text) == [{"prompt": line} for line in text.splitlines()]


def test_one_column_needs_no_quotes_and_a_cell_may_be_long(load):
    long = "word " * 50_000 + "end"
    assert load(f"PROMPT\na, b; c\n{long}\n", "p.csv") == [{"prompt": "a, b; c"}, {"prompt": long}]
    assert csv.field_size_limit() == 131072


def test_a_column_can_be_named(load):
    assert load("prompt,Task\na,b\n", column="task") == [{"prompt": "b", "input_prompt": "a"}]
    assert load('turns,n\n"[""a"", ""b""]",1\n') == [{"prompt": ["a", "b"], "n": "1"}]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("p.txt", (INPUTS / "prompts-cases.yaml").read_text(), "it is YAML"),
        ("p", "# Cases\n- question: a\n  answer: b\n", "it is YAML"),
        ("p", "name: a\nprompt: b\n", "it is YAML"),
        ("p.txt", "{\\rtf1\\ansi\nHello\\par\n}", "it is RTF"),
        ("p.md", "| question | a |\n|---|---|\n| Hi | b |", "a Markdown table"),
        ("p", b"PAR1\x15", "Parquet"),
        ("p.xlsx", b"PK\x03\x04 and no more", "damaged"),
        ("p.txt", "Title\nid;text\n1;Hi, you\n2;Bye", "It has `id` and `text`"),
        ("p.txt", "Hi\tHello\nBye\tSee you", "no column is called"),
        ("p.csv", "text,kind\nWhy?,question\nSo.,claim", "It has `text` and `kind`"),
        ("p.txt", 'Hi\n"Two\nlines"\n', "lines 2 to 3 are one quoted cell"),
        ("p.csv", "prompt,Query\na,b", "each of `prompt` and `Query`"),
        ("p.json", '[{"instruction": "a", "input": "b"}]', "each of `input` and `instruction`"),
        ("p.csv", "prompt,n\na, or b,1", "line 2 has 3 cells"),
        ("p.csv", 'prompt,n\n"a\nb",1\n,2', "line 4 has nothing under `prompt`"),
        ("p.csv", 'prompt,n\n"a,1\nb,2', "line 2: a cell starts with a quote"),
        ("p.csv", "prompt,n,n\na,1,2", "more than one column is called `n`"),
        ("p.csv", "turns\n['a' 'b']", "is not JSON"),
        ("p.txt", '[\n{"prompt": "a"},\n{"prompt": ', "line 3, column 12"),
        ("p.json", '["a", 7]', "item 2: the prompt cannot be sent"),
        ("p.jsonl", '{"conversations": [{"from": "gpt", "value": "a"}]}', "must be the user's"),
        ("p.json", "[]", "has no prompts"),
        (
            "p",
            '{"input": [{"role": "user", "content": [{"type": "image", "image": "a.png"}]}]}',
            "URL",
        ),
    ],
    ids=lambda item: str(item)[:20],
)
def test_what_is_no_list_of_prompts_is_refused_with_the_cause(load, name, content, words):
    with pytest.raises(ChatValueError, match=words):
        load(content, name)


async def test_turns_are_a_conversation_and_fields_are_not_sent():
    requests, results = await sent(load_prompts(INPUTS / "prompts-turns.jsonl"))
    assert [len(request.messages) for request in requests] == [1, 3, 1, 3]
    assert results[1].fields == {"question_id": 2, "category": "math"}
    assert "travel" not in repr([request.messages[0].to_json() for request in requests])
    assert [row["answer"] for row in load_prompts(INPUTS / "prompts-array.json")] == ["CO2", "10"]


async def test_an_image_is_a_file_part():
    (request,), _ = await sent(load_prompts(INPUTS / "prompts-image.jsonl"))
    image = {"type": "file", "url": "data:image/png;base64,iVBORw0KGgo=", "mediaType": "image/png"}
    assert request.messages[0].parts[1].to_json() == image


@pytest.mark.parametrize(
    ("column", "keys", "roles"),
    [
        ("conversations", ("from", "value"), ["system", "human", "gpt", "human", "gpt"]),
        ("messages", ("role", "content"), ["developer", "user", "assistant", "user", "assistant"]),
    ],
)
async def test_a_final_answer_is_carried_and_not_sent(load, column, keys, roles):
    messages = [dict(zip(keys, pair, strict=True)) for pair in zip(roles, "abcde", strict=True)]
    for prompts in load(json.dumps([{column: messages}])), [messages]:
        (request,), (result,) = await sent(prompts)
        assert [m.role for m in request.messages] == ["system", "user", "assistant", "user"]
        assert (request.messages[-1].text, result.fields) == ("d", {"final_answer": "e"})
