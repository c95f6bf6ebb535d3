// The query page: running one statement at a time, with its progress and its result.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { isChartable, ResultChart } from "./chart";
import { Editor } from "./editor";
import { bytes, counted, type Figure } from "./format";
import { ResultGrid } from "./grid";
import { readSchema, SchemaBrowser, type TableEntry } from "./schema";
import { type Answer, ask, type Login, messageOf, run } from "./server";

const PROGRESS_MILLISECONDS = 400;
/** For how long `USE`, `SET` and temporary tables outlast the last statement. */
const SESSION_SECONDS = "3600";

interface Progress {
  elapsed: number;
  read_rows: Figure;
  read_bytes: Figure;
  total_rows_approx?: Figure;
}

interface Running {
  id: string;
  request: AbortController;
}

type Outcome = { id: string; seconds: number } & ({ answer: Answer } | { error: string });

// `crypto.randomUUID` is missing from pages that are not served over HTTPS.
const newId = () => `console-${crypto.getRandomValues(new BigUint64Array(2)).join("-")}`;

function ProgressLine({ login, id }: { login: Login; id: string }): JSX.Element {
  const [progress, setProgress] = useState<Progress>();
  useEffect(() => {
    const look = () => ask<Progress>(login, "SELECT * FROM system.processes WHERE query_id = {id:String}", { id });
    // Should the node be gone, the statement itself says so.
    const timer = setInterval(
      () =>
        look().then(
          ([found]) => setProgress(found),
          () => {},
        ),
      PROGRESS_MILLISECONDS,
    );
    return () => clearInterval(timer);
  }, [login, id]);
  const total = Number(progress?.total_rows_approx ?? 0);
  return (
    <output>
      {total > 0 ? <progress value={Number(progress?.read_rows)} max={total} /> : <progress />}{" "}
      {progress &&
        `${progress.elapsed.toFixed(1)} s · read ${counted(progress.read_rows, "row")}, ${bytes(progress.read_bytes)}`}
    </output>
  );
}

function summaryOf({ columns, rows, isCut, summary }: Answer, seconds: number): string {
  const [read, written] = [Number(summary.read_rows ?? 0), Number(summary.written_rows ?? 0)];
  return [
    columns.length > 0 ? `${isCut ? "The first " : ""}${counted(rows.length, "row")}` : isCut ? "The start" : "Done",
    `${seconds.toFixed(3)} s`,
    read > 0 && !isCut && `read ${counted(read, "row")}, ${bytes(summary.read_bytes ?? 0)}`,
    written > 0 && `wrote ${counted(written, "row")}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function QueryPage({ login, hidden }: { login: Login; hidden: boolean }): JSX.Element {
  const [running, setRunning] = useState<Running>();
  const [outcome, setOutcome] = useState<Outcome>();
  const [databases, setDatabases] = useState(new Map<string, TableEntry[]>());
  const [wantsChart, setWantsChart] = useState(false);
  const [session] = useState(newId);
  const [holder, editor] = [useRef<HTMLDivElement>(null), useRef<Editor | null>(null)];

  const refreshSchema = () => readSchema(login).then(setDatabases, () => {});
  const start = async () => {
    const sql = editor.current?.statement();
    if (running || !sql) return;
    const [id, request, began] = [newId(), new AbortController(), performance.now()];
    setRunning({ id, request });
    const options = { query_id: id, session_id: session, session_timeout: SESSION_SECONDS };
    const ended = await run(login, sql, options, request.signal).then(
      (answer) => ({ answer }),
      (cause) => ({ error: messageOf(cause) }),
    );
    setOutcome({ id, seconds: (performance.now() - began) / 1000, ...ended });
    setRunning(undefined);
    if (!/^(select|with)\b/i.test(sql)) refreshSchema();
  };
  // KILL lets the statement say how it ended, which matters if it writes. Leaving is for when KILL cannot be sent.
  const cancel = ({ id, request }: Running) =>
    ask(login, "KILL QUERY WHERE query_id = {id:String}", { id }).catch(() => request.abort());

  const latestStart = useRef(start);
  latestStart.current = start;
  useEffect(() => {
    if (holder.current) editor.current = new Editor(holder.current, () => latestStart.current());
    refreshSchema();
  }, []);
  useEffect(() => {
    const names = [...databases].map(([name, tables]) => [name, Object.fromEntries(tables.map((it) => [it.name, []]))]);
    editor.current?.complete(Object.fromEntries(names), "default");
  }, [databases]);

  const answer = outcome && "answer" in outcome ? outcome.answer : undefined;
  const [hasChart, peek] = [
    answer && isChartable(answer),
    (sql: string) => {
      editor.current?.append(sql);
      start();
    },
  ];
  return (
    <main class="query" hidden={hidden}>
      <SchemaBrowser login={login} databases={databases} onPeek={peek} onName={(name) => editor.current?.type(name)} />
      <section>
        <div class="editor" ref={holder} />
        <div class="bar">
          <button type="button" class="primary" disabled={!!running} onClick={start}>
            Run
          </button>
          <button type="button" disabled={!running} onClick={() => running && cancel(running)}>
            Cancel
          </button>
          {running ? (
            <ProgressLine login={login} id={running.id} />
          ) : (
            <output>{outcome && answer && summaryOf(answer, outcome.seconds)}</output>
          )}
          {hasChart && (
            <label>
              <input type="checkbox" checked={wantsChart} onChange={() => setWantsChart(!wantsChart)} /> Chart
            </label>
          )}
        </div>
        {outcome && "error" in outcome && <p role="alert">{outcome.error}</p>}
        {answer?.notices && <p class="problem">{answer.notices}</p>}
        {answer && hasChart && wantsChart && <ResultChart answer={answer} />}
        {answer?.text !== undefined && <pre class="grid">{answer.text}</pre>}
        {answer && answer.columns.length > 0 && <ResultGrid key={outcome?.id} answer={answer} />}
      </section>
    </main>
  );
}
