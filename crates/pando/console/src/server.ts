// Statements to this node's HTTP interface.

export interface Login {
  user: string;
  password: string;
}

export interface Column {
  name: string;
  type: string;
}

/** Each value as ClickHouse prints it, so that no 64-bit number is rounded. */
export type Row = (string | null)[];

export interface Answer {
  columns: Column[];
  rows: Row[];
  /** For a statement that named its own FORMAT. */
  text?: string;
  /** Whether there was more than the page keeps. */
  isCut: boolean;
  notices: string | null;
  summary: Record<string, string>;
}

export const MAX_ROWS = 10_000;
const MAX_CHARACTERS = 32 << 20;
const TABLE_FORMAT = "TabSeparatedWithNamesAndTypes";
const AUTHENTICATION_FAILED = "516";

export class LoginError extends Error {}

async function post(login: Login, sql: string, options: Record<string, string>, signal?: AbortSignal) {
  const credentials = String.fromCharCode(...new TextEncoder().encode(`${login.user}:${login.password}`));
  const response = await fetch(`./?${new URLSearchParams(options)}`, {
    method: "POST",
    headers: { Authorization: `Basic ${btoa(credentials)}` },
    body: sql,
    signal,
  });
  if (!response.ok) {
    const isLogin = response.headers.get("X-ClickHouse-Exception-Code") === AUTHENTICATION_FAILED;
    throw new (isLogin ? LoginError : Error)((await response.text()).trim());
  }
  return response;
}

/** For the console's own questions, whose answers are small. */
export async function ask<T>(login: Login, sql: string, parameters: Record<string, string> = {}): Promise<T[]> {
  const options = Object.fromEntries(Object.entries(parameters).map(([name, value]) => [`param_${name}`, value]));
  const text = await (await post(login, sql, { ...options, default_format: "JSONEachRow" })).text();
  return text.split("\n").flatMap((line) => (line ? [JSON.parse(line) as T] : []));
}

/** Reads until the body ends or enough has come. Leaving early cancels the query. */
async function readSome(response: Response): Promise<{ text: string; isCut: boolean }> {
  const reader = (response.body ?? new Blob().stream()).pipeThrough(new TextDecoderStream()).getReader();
  let [text, lines] = ["", 0];
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      text += chunk.value;
      lines += chunk.value.split("\n").length - 1;
      if (lines > MAX_ROWS + 2 || text.length > MAX_CHARACTERS) {
        await reader.cancel();
        return { text, isCut: true };
      }
    }
  } catch (cause) {
    // An error after the first rows is written between two marks, and then the connection breaks.
    const tag = response.headers.get("X-ClickHouse-Exception-Tag");
    const message = text.split(`__exception__\r\n${tag}\r\n`)[1]?.replace(/\d+ \w+\r\n__exception__\r\n$/, "");
    throw message ? new Error(message.trim()) : cause;
  }
  return { text, isCut: false };
}

const ESCAPES: Record<string, string> = { t: "\t", n: "\n", r: "\r", b: "\b", f: "\f", "0": "\0" };
const unescaped = (field: string) => field.replace(/\\(.)/g, (_, letter: string) => ESCAPES[letter] ?? letter);

function table(text: string): Pick<Answer, "columns" | "rows"> {
  const lines = text.split("\n").slice(0, -1);
  const [names = [], types = [], ...rows] = lines.slice(0, MAX_ROWS + 2).map((line) => line.split("\t"));
  const columns = names.map((name, index) => ({ name: unescaped(name), type: unescaped(types[index] ?? "") }));
  // Strings inside arrays, tuples and maps are quoted, and keep their own escapes.
  const isNested = columns.map(({ type }) => /\b(Array|Tuple|Map)\(/.test(type));
  const value = (field: string, index: number) => (field === "\\N" ? null : isNested[index] ? field : unescaped(field));
  // An empty line comes before the totals.
  return { columns, rows: rows.filter((row) => row.length === columns.length).map((row) => row.map(value)) };
}

/** Runs the user's own statement. `options` are the request's parameters. */
export async function run(
  login: Login,
  sql: string,
  options: Record<string, string>,
  signal: AbortSignal,
): Promise<Answer> {
  // A browser drops unread bytes when a connection breaks, and a late error's text with them. Held back, it has a status.
  const reply = { default_format: TABLE_FORMAT, buffer_size: String(MAX_CHARACTERS) };
  const response = await post(login, sql, { ...options, ...reply }, signal);
  const { text, isCut } = await readSome(response);
  const isTable = (response.headers.get("X-ClickHouse-Format") ?? TABLE_FORMAT) === TABLE_FORMAT;
  return {
    ...(isTable ? table(text) : { columns: [], rows: [], text }),
    isCut,
    notices: response.headers.get("X-Pando-Notice"),
    summary: JSON.parse(response.headers.get("X-ClickHouse-Summary") ?? "{}"),
  };
}

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
