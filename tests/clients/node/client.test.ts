// Run by tests/test_clients.py, which names the server in PANDO_URL.

import assert from "node:assert/strict";
import { Readable } from "node:stream";
import { test } from "node:test";
import { type ClickHouseClient, createClient } from "@clickhouse/client";

const url = process.env.PANDO_URL;
assert(url, "PANDO_URL must name a server");

const rows = [
  { id: 1, name: "één\t'", tags: ["x", ""], at: "2024-05-06 07:08:09.123", counts: { k: -1 }, flag: true },
  { id: 2, name: null, tags: [], at: "1970-01-01 00:00:00.000", counts: {}, flag: false },
];

async function select(client: ClickHouseClient, query: string, query_params = {}): Promise<unknown[]> {
  return (await client.query({ query, query_params, format: "JSONEachRow" })).json();
}

for (const compressed of [false, true]) {
  test(`rows go in and come out, ${compressed ? "with" : "without"} compression`, async () => {
    await using client = createClient({ url, compression: { request: compressed, response: compressed } });
    const table = `from_node_${compressed}`;
    assert.deepEqual(await client.ping(), { success: true });
    await client.command({
      query: `CREATE TABLE ${table} (id UInt32, name Nullable(String), tags Array(String), at DateTime64(3, 'UTC'),
        counts Map(String, Int32), flag Bool DEFAULT true) ENGINE = MergeTree ORDER BY id`,
    });
    const { summary } = await client.insert({ table, values: rows, format: "JSONEachRow" });
    assert.equal(summary?.written_rows, "2");
    assert.deepEqual(await select(client, `SELECT * FROM ${table} ORDER BY id`), rows);

    await client.insert({ table, columns: ["id"], values: Readable.from([[3], [4]]) });
    const query = `SELECT id, flag FROM ${table} WHERE id IN {ids:Array(UInt8)} OR name = {name:String} ORDER BY id`;
    assert.deepEqual(await select(client, query, { ids: [4], name: "één\t'" }), [
      { id: 1, flag: true },
      { id: 4, flag: true },
    ]);
    const page = await (await client.query({ query: `SELECT id FROM ${table} ORDER BY toString(id) LIMIT 1` })).json();
    assert.deepEqual([page.data, page.rows_before_limit_at_least], [[{ id: 1 }], 4]);
  });
}

test("an error has its code and name", async () => {
  await using client = createClient({ url });
  await assert.rejects(select(client, "SELECT * FROM missing"), { code: "60", type: "UNKNOWN_TABLE" });
});

test("an error after streaming has begun fails the stream", async () => {
  await using client = createClient({ url });
  const query = "SELECT number, throwIf(number = 300000, 'late') FROM numbers(400000)";
  const result = await client.query({ query, format: "JSONCompactEachRow" });
  let seen = 0;
  await assert.rejects(async () => {
    for await (const chunk of result.stream()) seen += chunk.length;
  }, /late/);
  assert(seen > 0);
});
