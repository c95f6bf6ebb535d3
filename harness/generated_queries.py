"""A seeded generator of tables and queries, each of which has exactly one right answer."""

from __future__ import annotations

import random
from dataclasses import dataclass, replace

QUERIES = 80
COLUMNS = "(id UInt32, k Int16, n Nullable(Int32), s String, u Nullable(String))"


@dataclass(frozen=True)
class Relation:
    """SQL that can follow FROM, with the names of its integer and its string columns."""

    sql: str
    numbers: list[str]
    strings: list[str]

    @property
    def columns(self) -> list[str]:
        return self.numbers + self.strings


class Generator:
    def __init__(self, seed: int) -> None:
        self.random, self.names = random.Random(seed), 0

    def name(self) -> str:
        self.names += 1
        return f"c{self.names}"

    def pick(self, *options: str) -> str:
        return self.random.choice(options)

    def some(self, options: list[str], most: int) -> list[str]:
        return self.random.sample(options, self.random.randint(1, min(most, len(options))))

    def table(self, name: str, rows: int, keys: int) -> list[str]:
        def value(salt: int, size: int) -> str:
            return f"cityHash64(number, {self.random.randrange(1000)}, {salt}) % {size}"

        select = (
            f"SELECT number, {value(1, keys)} - 3, if({value(2, 4)} = 0, NULL, {value(3, keys)} - 3), "
            f"repeat('ab', {value(4, 9)}), "
            f"if({value(5, 3)} = 0, NULL, concat('longer than 12 ', toString({value(6, 7)})))"
        )
        inserts = [f"INSERT INTO {name} {select} FROM numbers({start}, {rows // 2})" for start in (0, rows // 2)]
        return [f"CREATE TABLE {name} {COLUMNS} ENGINE = MergeTree ORDER BY (k, id)", *(inserts if rows else [])]

    def number(self, of: Relation) -> str:
        a, b, text = self.pick(*of.numbers), self.pick(*of.numbers), self.pick(*of.strings)
        return self.pick(a, a, a, f"{a} % 5", f"({a} + {b}) % 11", f"ifNull({a}, 7)", f"length({text})")

    def string(self, of: Relation) -> str:
        text, number = self.pick(*of.strings), self.pick(*of.numbers)
        return self.pick(text, text, f"substring({text}, 3)", f"toString({number} % 3)", f"coalesce({text}, 'none')")

    def condition(self, of: Relation, depth: int) -> str:
        number, text, bound = self.number(of), self.string(of), self.random.randint(-3, 12)
        match self.random.randrange(9 if depth else 6):
            case 0 | 1:
                return f"{number} {self.pick('<', '>=', '!=', '=', '>')} {bound}"
            case 2:
                return f"{self.pick(*of.columns)} IS {self.pick('', 'NOT ', 'NOT ')}NULL"
            case 3:
                return f"{text} " + self.pick("!= ''", "LIKE '%ab%'", "NOT LIKE '%2 3'", "> 'abab'")
            case 4:
                return f"{number} {self.pick('IN', 'NOT IN')} ({bound}, 1, 4)"
            case 5:
                return f"({self.condition(of, 0)} {self.pick('AND', 'OR', 'OR NOT')} {self.condition(of, 0)})"
            case 6:
                inner = self.relation(depth - 1)
                return f"{number} <= (SELECT max({self.pick(*inner.numbers)}) % 9 FROM {inner.sql})"
            case _:
                inner = self.relation(depth - 1)
                operator = self.pick("IN", "NOT IN", "GLOBAL IN")
                return f"toInt64({number}) {operator} (SELECT toInt64({self.number(inner)}) FROM {inner.sql})"

    def select(self, numbers: list[str], strings: list[str], rest: str, modifier: str = "") -> Relation:
        """Every column gets a new name, so that no alias hides another."""
        named = Relation("", [self.name() for _ in numbers], [self.name() for _ in strings])
        items = ", ".join(f"{value} AS {name}" for value, name in zip(numbers + strings, named.columns, strict=True))
        return replace(named, sql=f"(SELECT {modifier}{items} FROM {rest})")

    def order(self, columns: list[str]) -> str:
        """By all of them, so that only equal rows tie."""
        shuffled = self.random.sample(columns, len(columns))
        return "ORDER BY " + ", ".join(name + self.pick("", " DESC", " NULLS FIRST") for name in shuffled)

    def aggregates(self, of: Relation) -> list[str]:
        def one() -> str:
            value = self.number(of)
            function = self.pick("sum", "min", "max", "count", "uniqExact")
            return self.pick("count()", f"{function}({value})", f"{function}If({value}, {self.condition(of, 0)})")

        return [one() for _ in range(self.random.randint(1, 3))]

    def grouped(self, of: Relation, suffix: str = "") -> Relation:
        number, text = self.some(of.numbers, 2), self.some(of.strings, 1)
        rest = f"{of.sql} GROUP BY {', '.join(number + text)}{suffix}{self.pick('', '', ' HAVING count() > 1')}"
        return self.select(number + self.aggregates(of), text, rest)

    def joined(self, left: Relation, right: Relation) -> Relation:
        # Few rows on the right keep the result small, however the keys repeat.
        right = replace(right, sql=f"(SELECT * FROM {right.sql} {self.order(right.columns)} LIMIT 30)")
        if self.random.random() < 0.5:
            right = self.stored("small")
        kind = self.pick("INNER", "INNER", "LEFT", "LEFT", "RIGHT", "FULL", "LEFT SEMI", "LEFT ANTI")
        on = f"toInt64({self.pick(*left.numbers)}) = toInt64({self.pick(*right.numbers)})"
        on += self.pick("", "", f" AND {self.pick(*left.strings)} = {self.pick(*right.strings)}")
        rest = f"{left.sql} AS {self.name()} {self.pick('', 'GLOBAL ')}{kind} JOIN {right.sql} AS {self.name()} ON {on}"
        # Which of its matches a SEMI join shows is left open.
        shown = left if " " in kind else Relation("", left.numbers + right.numbers, left.strings + right.strings)
        rest += self.pick("", f" WHERE {self.condition(shown, 0)}")
        return self.select(self.some(shown.numbers, 3), self.some(shown.strings, 2), rest)

    def windowed(self, of: Relation) -> Relation:
        partition = self.pick("", f"PARTITION BY {self.pick(*of.columns)} ")
        value = self.pick(*of.numbers)
        # With the default frame, rows that tie get the same value.
        function = self.pick("rank()", "dense_rank()", "count()", f"sum({value})", f"max({value})")
        call = f"{function} OVER ({partition}{self.pick('', self.order(self.some(of.columns, 2)))})"
        return self.select([*of.numbers[:2], call], of.strings[:1], of.sql)

    def stored(self, table: str) -> Relation:
        return self.select(["id", "k", "n"], ["s", "u"], table)

    def relation(self, depth: int) -> Relation:
        if depth == 0:
            return self.stored(self.pick(*["large", "medium", "small"] * 4, "empty"))
        of = self.relation(depth - 1)
        match self.random.randrange(10):
            case 0 | 1:
                numbers = [self.number(of) for _ in range(3)]
                return self.select(numbers, [self.string(of)], f"{of.sql} WHERE {self.condition(of, depth)}")
            case 2:
                return self.grouped(of)
            case 3:
                return self.select(self.aggregates(of), [f"max({self.string(of)})"], of.sql)
            case 4:
                return self.select(self.some(of.numbers, 2), self.some(of.strings, 1), of.sql, "DISTINCT ")
            case 5:
                limit = self.pick("LIMIT 40", "LIMIT 25 OFFSET 7", f"LIMIT 2 BY {self.pick(*of.columns)}")
                return replace(of, sql=f"(SELECT * FROM {of.sql} {self.order(of.columns)} {limit})")
            case 6 | 7:
                return self.joined(of, self.relation(depth - 1))
            case 8:
                return self.windowed(of)
            case _:
                first, second = (
                    self.select([f"toInt64({self.number(side)})"], [self.string(side)], side.sql)
                    for side in (of, self.relation(depth - 1))
                )
                return replace(first, sql=f"({first.sql} UNION {self.pick('ALL', 'DISTINCT')} {second.sql})")

    def query(self) -> str:
        of = self.relation(self.random.randint(1, 3))
        settings = self.pick("", "", " SETTINGS join_use_nulls = 1")
        if self.random.random() < 0.2:
            of = self.grouped(of, self.pick(" WITH TOTALS", " WITH TOTALS", " WITH ROLLUP"))
            return f"{of.sql[1:-1]} {self.order(of.columns)}{settings}"
        return f"SELECT * FROM {of.sql} {self.order(of.columns)} LIMIT 300{settings}"


def generated_script(seed: int) -> str:
    generator = Generator(seed)
    sizes = [("large", 6000, 300), ("small", 20, 12), ("medium", 300, 20), ("empty", 0, 1)]
    tables = [sql for size in sizes for sql in generator.table(*size)]
    return ";\n".join(tables + [generator.query() for _ in range(QUERIES)])
