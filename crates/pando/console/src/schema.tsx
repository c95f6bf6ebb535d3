// The schema browser.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { sqlName } from "./format";
import { ask, type Column, type Login } from "./server";

export interface TableEntry {
  database: string;
  name: string;
  engine: string;
}

interface Props {
  login: Login;
  /** Each with its tables. */
  databases: Map<string, TableEntry[]>;
  onPeek: (sql: string) => void;
  onName: (name: string) => void;
}

export async function readSchema(login: Login): Promise<Map<string, TableEntry[]>> {
  const [databases, tables] = await Promise.all([
    ask<{ name: string }>(
      login,
      "SELECT name FROM system.databases ORDER BY lower(name) IN ('system', 'information_schema'), name",
    ),
    ask<TableEntry>(login, "SELECT database, name, engine FROM system.tables ORDER BY name"),
  ]);
  const tablesOf = Map.groupBy(tables, (table) => table.database);
  return new Map(databases.map(({ name }) => [name, tablesOf.get(name) ?? []]));
}

function Table({ table, login, onPeek, onName }: Omit<Props, "databases"> & { table: TableEntry }): JSX.Element {
  const [isOpen, setOpen] = useState(false);
  const [columns, setColumns] = useState<Column[]>([]);
  const name = `${sqlName(table.database)}.${sqlName(table.name)}`;
  useEffect(() => {
    if (isOpen) ask<Column>(login, `DESCRIBE TABLE ${name}`).then(setColumns, () => setColumns([]));
  }, [isOpen, login, name, table]);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary title={table.engine}>{table.name}</summary>
      <button type="button" onClick={() => onPeek(`SELECT * FROM ${name} LIMIT 100`)}>
        <span class="link">Show rows</span> <span class="quiet">{table.engine}</span>
      </button>
      {columns.map((column) => (
        <button type="button" key={column.name} title={column.type} onClick={() => onName(sqlName(column.name))}>
          {column.name} <span class="quiet">{column.type}</span>
        </button>
      ))}
    </details>
  );
}

export function SchemaBrowser({ databases, ...rest }: Props): JSX.Element {
  const [filter, setFilter] = useState("");
  const matches = (table: TableEntry) => table.name.toLowerCase().includes(filter.toLowerCase());
  const isBuiltIn = (database: string) => /^(system|information_schema)$/i.test(database);
  return (
    <aside aria-label="Schema">
      <input type="search" placeholder="Find a table" onInput={(event) => setFilter(event.currentTarget.value)} />
      {[...databases].map(([database, tables]) => (
        <details
          key={database}
          open={filter !== "" || !isBuiltIn(database)}
          hidden={filter !== "" && !tables.some(matches)}
        >
          <summary>
            <strong>{database}</strong>
          </summary>
          {tables.filter(matches).map((table) => (
            <Table key={table.name} table={table} {...rest} />
          ))}
        </details>
      ))}
    </aside>
  );
}
