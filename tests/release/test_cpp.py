"""C++ programs that were written against the release."""

import re

import pytest
from stored_files import STORED, stored_json
from support import ROOT, call

INCLUDES = stored_json("includes.json")


def test_the_program_runs(tmp_path):
    assert call("release_program", STORED, cwd=tmp_path).stdout == "all holds\n"


def included_now(header):
    path = ROOT / "include" / header
    text = path.read_text() if header.startswith("graft/") else ""
    return re.findall(r'^#include [<"](.+)[>"]', text, re.MULTILINE)


def reached_from(header, included_by):
    reached, pending = set(), [header]
    while pending:
        if (name := pending.pop()) not in reached:
            reached.add(name)
            pending += included_by(name)
    return reached


@pytest.mark.parametrize("header", INCLUDES)
def test_a_header_still_includes_all_that_it_did(header):
    """A program may have included just this one, and used whatever came with it."""
    released = reached_from(header, lambda name: INCLUDES.get(name, []))
    assert released - reached_from(header, included_now) == set()
