"""Holds the Python side to crates/memfit-protocol, and the documents to their schema.

Besides these, every run that a test makes through `support.Memfit` must match the schema, and must
have sent no event that memfit couldn't read.
"""

import ast
import json
import re

import pytest
from jsonschema import ValidationError

import schema
from support import ROOT, python

PYTHON_SOURCES = {path: path.read_text() for path in ROOT.glob("python/**/*.py")}
RUST_SOURCE = "".join(
    path.read_text().partition("#[cfg(test)]\nmod tests")[0]
    for path in ROOT.glob("crates/*/src/**/*.rs")
    if "memfit-protocol" not in path.parts and path.name != "tests.rs"
)


def variants(name, tag):
    """The fields of each variant of a tagged enum, and those of them that it needs."""
    found = {}
    for variant in schema.PROTOCOL[name]["oneOf"]:
        inner = schema.PROTOCOL.get(variant.get("$ref", "").rpartition("/")[2], {})
        fields = {*variant["properties"], *inner.get("properties", ())}
        required = {*variant["required"], *inner.get("required", ())}
        found[variant["properties"][tag]["const"]] = fields - {tag}, required - {tag}
    return found


EVENTS = variants("Message", "event")


def calls(function, sources):
    """Each call of `events.FUNCTION`, or of `FUNCTION` within that module."""
    for path, source in sources.items():
        names = {f"events.{function}"} | ({function} if path.name == "events.py" else set())
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in names:
                yield f"{path.name}:{node.lineno}", node


def faults_in_events(sources):
    for place, call in calls("emit", sources):
        name, given = ast.literal_eval(call.args[0]), {keyword.arg for keyword in call.keywords}
        if name not in EVENTS:
            yield f"{place}: no event {name}"
            continue
        fields, required = EVENTS[name]
        yield from (f"{place}: {name} has no {field}" for field in given - fields - {None})
        # What `**fields` holds is checked by memfit, when a test's job sends it.
        if None not in given:
            yield from (f"{place}: {name} needs {field}" for field in required - given)


def camel(name):
    return name.title().replace("_", "")


def test_the_agent_sends_only_the_protocols_events_and_fields():
    assert list(faults_in_events(PYTHON_SOURCES)) == []
    wrong = 'events.emit("bye"); events.emit("stale", why=1); events.emit("gpu", **figures)'
    assert list(faults_in_events({ROOT / "a.py": wrong})) == [
        "a.py:1: no event bye",
        "a.py:1: stale has no why",
        "a.py:1: stale needs reason",
    ]


def test_every_event_has_a_sender():
    by_python = {ast.literal_eval(call.args[0]) for _, call in calls("emit", PYTHON_SOURCES)}
    vgpu = "".join(path.read_text() for path in ROOT.glob("crates/memfit-vgpu/src/**/*.rs"))
    assert [name for name in EVENTS.keys() - by_python if f"Event::{camel(name)}" not in vgpu] == []


def test_the_agents_caveats_are_of_known_kinds():
    given = (node for _, call in calls("caveat", PYTHON_SOURCES) for node in ast.walk(call.args[0]))
    named = {node.value for node in given if isinstance(node, ast.Constant)}
    assert "no_optimizer" in named and named <= schema.kinds("CaveatKind")


@pytest.mark.parametrize("enum", ["CaveatKind", "FailureKind"])
def test_every_kind_is_given_somewhere(enum):
    in_python = "".join(PYTHON_SOURCES.values())
    unused = {kind for kind in schema.kinds(enum) if f"{enum}::{camel(kind)}" not in RUST_SOURCE}
    assert {kind for kind in unused if f'"{kind}"' not in in_python} == set()


def test_the_agent_reads_each_setting_and_no_other():
    source = PYTHON_SOURCES[ROOT / "python/memfit/_agent/settings.py"]
    read = re.findall(r'_given(?:\.get\(|\[)"(\w+)"', source)
    assert set(read) == set(schema.PROTOCOL["AgentSettings"]["properties"])


def test_the_agent_reads_a_rank_from_the_variables_that_memfit_does():
    rust = (ROOT / "crates/memfit-protocol/src/agent.rs").read_text()
    names = re.search(r"RANK_VARIABLES: .* = \[(.*?)\];", rust, re.S)[1]
    assert any(names in source for source in PYTHON_SOURCES.values())


SEND = """
    import json, os, sys
    with open(json.loads(os.environ["MEMFIT_AGENT"])["events"], "a") as events:
        events.write(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('{"pid": 1, "event": "goodbye"}\n', "goodbye"),
        ('{"pid": 1, "event": "progress", "steps": -1}\n', "-1"),
        ('{"pid": 1, "event": "caveat", "kind": "odd", "message": ""}\n', "odd"),
        ("\x1b[2Jnot JSON\n", "not JSON"),
        ('{"pid": 1, "event": "oo', "stops short"),
    ],
)
def test_an_event_that_cannot_be_read_is_reported(memfit, line, named):
    result = memfit("run", *python(SEND, line), code=0, expects_unreadable=True)
    assert named in result.caveats()["unreadable_event"]
    assert "couldn't read" in result.err and "\x1b[2J" not in result.err


def test_an_exception_whose_text_is_not_unicode_still_arrives(memfit):
    result = memfit("run", *python(r'raise KeyError("a") from OSError("caf\udce9")'), code=1)
    assert result.json["failure"]["message"].endswith("KeyError: 'a'")


def test_records_and_released_documents_match_the_schema(memfit):
    memfit("run", "--record", "run.jsonl", *python("import time; time.sleep(0.3)"), code=0)
    released = ROOT / "crates/memfit/tests/data"
    for record in (memfit.folder / "run.jsonl", released / "record-1.jsonl"):
        for line in record.read_text().splitlines():
            schema.check("record", json.loads(line))
    run = json.loads((released / "run-1.json").read_text())
    schema.check("run", run)
    schema.check("fit", json.loads((released / "fit-1.json").read_text()))
    with pytest.raises(ValidationError):
        schema.check("run", {**run, "outcome": "fine"})


def test_the_agent_numbers_its_marks_as_the_protocol_does():
    source = (ROOT / "crates/memfit-protocol/src/marks.rs").read_text()
    names, numbers = zip(*re.findall(r"const (\w+): u32 = (\d+);", source))
    line = f"{', '.join(f'_{name}' for name in names)} = {', '.join(numbers)}"
    assert line in PYTHON_SOURCES[ROOT / "python/memfit/_agent/values/store.py"].splitlines()
