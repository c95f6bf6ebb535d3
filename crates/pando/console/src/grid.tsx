// A result as a table.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { count, isNumeric } from "./format";
import type { Answer } from "./server";

/** A browser takes seconds to lay out ten thousand rows. */
const ROWS_AT_ONCE = 500;

export function ResultGrid({ answer: { columns, rows } }: { answer: Answer }): JSX.Element {
  const [shown, setShown] = useState(ROWS_AT_ONCE);
  const kinds = columns.map(({ type }) => (isNumeric(type) ? "number" : ""));
  return (
    <div class="grid">
      <table>
        <thead>
          <tr>
            {columns.map(({ name, type }, index) => (
              <th key={index} class={kinds[index]}>
                {name}
                <div class="quiet">{type}</div>
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, shown).map((row, number) => (
            <tr key={number}>
              {row.map((value, index) => (
                <td key={index} class={kinds[index]}>
                  {value ?? <i class="quiet">NULL</i>}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <button type="button" onClick={() => setShown(shown + ROWS_AT_ONCE)}>
          Show more of the other {count(rows.length - shown)} rows
        </button>
      )}
    </div>
  );
}
