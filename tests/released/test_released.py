"""All that the last release offered is still there. Adding passes, and removing fails.

scripts/record-release writes surface.json. crates/memfit/tests/released.rs holds the Rust crate.
"""

import json
from pathlib import Path

import pytest

from released import surface
from support import ROOT

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


@pytest.mark.parametrize(
    ("part", "describe"),
    [("flags", surface.flags), ("outputs", surface.outputs), ("python", surface.python_names)],
)
def test_nothing_released_is_missing(part, describe):
    now = describe()
    assert RELEASED[part].keys() - now.keys() == set()
    missing = {name: set(facts) - set(now[name]) for name, facts in RELEASED[part].items()}
    assert {name: facts for name, facts in missing.items() if facts} == {}


def test_each_released_kind_of_caveat_and_failure_is_still_given():
    paths = [*ROOT.glob("crates/*/src/**/*.rs"), *ROOT.glob("python/**/*.py")]
    source = "".join(path.read_text() for path in paths)
    kinds = RELEASED["kinds"]["caveats"] + RELEASED["kinds"]["failures"]
    assert [kind for kind in kinds if f'"{kind}"' not in source] == []
    assert set(RELEASED["kinds"]["caveats"]) <= set(surface.caveat_kinds(ROOT))
