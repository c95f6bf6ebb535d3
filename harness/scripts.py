"""Split SQL scripts into statements, and get ClickHouse's answer to each."""

from __future__ import annotations

import re

from chdb.session import Session

from harness.oracle import same_answer

TOKEN = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`(?:\\.|[^`\\])*`|--[^\n]*|/\*.*?\*/|.""", re.S)
RETURNS_ROWS = re.compile(r"[(\s]*(SELECT|WITH|EXISTS|DESC|SHOW)", re.I)


def statements(script: str) -> list[str]:
    found = [""]
    for token in TOKEN.findall(script):
        if token == ";":
            found.append("")
        else:
            found[-1] += " " if token.startswith(("--", "/*")) else token
    return [text.strip() for text in found if text.strip()]


def _in_comparable_order(sql: str, answer: str) -> str:
    """Rows come in any order unless the outermost query has an ORDER BY."""
    outer, changed = re.sub(r"'(?:\\.|[^'\\])*'", "", sql), 1
    while changed:
        outer, changed = re.subn(r"\([^()]*\)", "", outer)
    ordered = re.search(r"ORDER\s+BY", outer, re.I) and not re.search(r"\bUNION\b", outer, re.I)
    return answer if ordered else "\n".join(sorted(answer.rstrip("\n").split("\n")))


def agree(sql: str, ours: str, theirs: str) -> bool:
    """Whether two answers to a statement are the same, as far as SQL decides them."""
    return not RETURNS_ROWS.match(sql) or same_answer(*(_in_comparable_order(sql, text) for text in (ours, theirs)))


def clickhouse_answers(script: list[str], output_format: str = "TabSeparated") -> list[str | None]:
    """Runs in an empty database named `test`. None stands for an error."""
    answers: list[str | None] = []
    with Session() as chdb:
        for sql in ["CREATE DATABASE test", "USE test", "SET session_timezone = 'UTC'"]:
            chdb.query(sql)
        for sql in script:
            try:
                answers.append(chdb.query(sql, output_format).bytes().decode(errors="replace"))
            except (RuntimeError, UnicodeDecodeError):
                answers.append(None)
    return answers
