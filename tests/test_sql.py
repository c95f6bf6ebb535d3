"""Each script under tests/sql, and each seed's generated queries, must give ClickHouse's names, types and values.

They run on one table, and again with each plain MergeTree table made a Distributed one over randomly placed rows.
A statement that starts with `!` must fail everywhere. A script opts out of shards with the comment `-- one node`.
"""

import functools
import re
from pathlib import Path

import pytest

from harness.cluster import QueryError
from harness.generated_queries import generated_script
from harness.scripts import agree, clickhouse_answers, statements

FOLDER = Path(__file__).parent / "sql"
FORMAT = "TabSeparatedWithNamesAndTypes"
PLAIN_TABLE = re.compile(r"CREATE TABLE (\w+)( \(.*\)\s+ENGINE = MergeTree\b.*)", re.S)
SEEDS = range(4)

# The layouts: a cluster, a sharding key, and settings. Tables take their clusters and keys in turn.
ONE_TABLE = [], {}
BROADCAST = [("wide", "rand()"), ("wide", "rand() % 2 * 3")], {}
SHUFFLED = [("wide", "rand() % 3"), ("weighted", "rand()"), ("wide", "rand()")], {"max_bytes_to_broadcast": 0}


def spread(sql, cluster, key):
    """The statements that make a table's rows lie on shards."""
    name, definition = PLAIN_TABLE.fullmatch(sql).groups()
    yield f"CREATE TABLE test.{name}_shard ON CLUSTER wide {definition}"
    yield f"CREATE TABLE {name} AS {name}_shard ENGINE = Distributed({cluster}, test, {name}_shard, {key})"


def head_and_rows(answer):
    names, types, rows = [*answer.split("\n", 2), "", ""][:3]
    return (names, types), rows


@functools.cache
def expected_answers(text):
    return clickhouse_answers([sql.removeprefix("!") for sql in statements(text)], FORMAT)


def differences(node, session, text, layout):
    placements, settings = layout
    node.query("DROP DATABASE IF EXISTS test ON CLUSTER wide")
    node.query("CREATE DATABASE test ON CLUSTER wide")
    client, tables = node.client(timeout=60), 0
    run = functools.partial(client.query, database="test", session_id=session, default_format=FORMAT, **settings)
    for line, expected in zip(statements(text), expected_answers(text), strict=True):
        sql, must_fail = line.removeprefix("!"), line.startswith("!")
        steps = [sql]
        if placements and PLAIN_TABLE.fullmatch(sql):
            steps, tables = list(spread(sql, *placements[tables % len(placements)])), tables + 1
        if must_fail != (expected is None):
            yield f"{line}\n  ClickHouse {'takes' if must_fail else 'refuses'} this"
            continue
        try:
            answer = [run(step, wait_end_of_query=1) for step in steps][-1]
        except QueryError as error:
            if not must_fail or "LOGICAL_ERROR" in str(error):
                yield f"{line}\n  {error}"
            continue
        if must_fail:
            yield f"{line}\n  Pando takes this"
            continue
        (our_head, ours), (their_head, theirs) = head_and_rows(answer), head_and_rows(expected)
        # chdb gives no header for an empty result.
        if not agree(sql, ours, theirs) or (theirs and our_head != their_head):
            yield f"{line}\n  Pando      {answer[:600]!r}\n  ClickHouse {expected[:600]!r}"


def check(cluster, session, text, layout):
    found = list(differences(cluster.nodes[0], session, text, layout))
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def script_cases():
    for path in sorted(FOLDER.glob("**/*.sql")):
        text, name = path.read_text(), f"{path.parent.name}/{path.stem}"
        yield pytest.param(text, ONE_TABLE, id=name)
        if "-- one node" not in text and any(PLAIN_TABLE.fullmatch(sql) for sql in statements(text)):
            yield pytest.param(text, BROADCAST, id=f"{name}-broadcast")
            yield pytest.param(text, SHUFFLED, id=f"{name}-shuffled")


@pytest.mark.parametrize(("text", "layout"), list(script_cases()))
def test_a_script_gives_clickhouses_answers(cluster, t, text, layout):
    check(cluster, t, text, layout)


@pytest.mark.parametrize("layout", [ONE_TABLE, BROADCAST, SHUFFLED], ids=["one", "broadcast", "shuffled"])
@pytest.mark.parametrize("seed", SEEDS)
def test_generated_queries_give_clickhouses_answers(cluster, t, seed, layout):
    check(cluster, t, generated_script(seed), layout)
