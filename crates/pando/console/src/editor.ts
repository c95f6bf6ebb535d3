// The SQL editor.

import { SQLDialect, type SQLNamespace, StandardSQL, sql } from "@codemirror/lang-sql";
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { Compartment, Prec } from "@codemirror/state";
import { keymap, placeholder } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import { basicSetup, EditorView } from "codemirror";

const dialect = SQLDialect.define({
  ...StandardSQL.spec,
  keywords:
    "add all alter and anti any array as asc asof attach backup between by case cast check cluster column create cross " +
    "cube database default delete desc describe detach distinct drop else end engine except exists explain fill final " +
    "format from full global group having if ilike in index inner insert intersect interval into is join kill left like " +
    "limit materialized modify not null offset on optimize or order outer over partition prewhere qualify rename restore " +
    "right rollup sample select semi set settings show system table then to totals truncate ttl union update use using " +
    "values view when where window with",
  backslashEscapes: true,
  hashComments: true,
  identifierQuotes: '`"',
});

const colours = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--keyword)" },
  { tag: [tags.string, tags.number], color: "var(--literal)" },
  { tag: tags.comment, color: "var(--quiet)" },
]);

/** CodeMirror's own parser knows no escapes in quoted names, and would end a statement in the middle of one. */
const TOKEN =
  /(?<comment>--[^\n]*|#[ !][^\n]*|\/\*.*?\*\/)|(?<quote>['"`])(?:\\.|.)*?\k<quote>|(?<tag>\$\w*\$).*?\k<tag>|\S/gs;

function statementsIn(script: string): { start: number; text: string }[] {
  const statements = [];
  let start: number | undefined;
  for (const token of `${script}\n;`.matchAll(TOKEN)) {
    if (token[0] === ";" && start !== undefined) statements.push({ start, text: script.slice(start, token.index) });
    if (!token.groups?.comment) start = token[0] === ";" ? undefined : (start ?? token.index);
  }
  return statements;
}

export class Editor {
  readonly #view: EditorView;
  readonly #language = new Compartment();

  constructor(parent: HTMLElement, onRun: () => void) {
    const run = () => {
      onRun();
      return true;
    };
    const extensions = [
      Prec.highest(keymap.of([{ key: "Mod-Enter", run }])),
      basicSetup,
      syntaxHighlighting(colours),
      this.#language.of(sql({ dialect })),
      placeholder("SELECT …   Ctrl-Enter runs the selection, or the statement under the cursor."),
      EditorView.contentAttributes.of({ "aria-label": "SQL" }),
    ];
    this.#view = new EditorView({ parent, extensions });
  }

  complete(schema: SQLNamespace, defaultSchema: string): void {
    const language = sql({ dialect, schema, defaultSchema, upperCaseKeywords: true });
    this.#view.dispatch({ effects: this.#language.reconfigure(language) });
  }

  /** Puts text on a line of its own at the end, with the cursor in it. */
  append(statement: string): void {
    const before = this.#view.state.doc.toString().trimEnd();
    const insert = `${before && (before.endsWith(";") ? "\n" : ";\n")}${statement};`;
    const changes = { from: before.length, to: this.#view.state.doc.length, insert };
    this.#view.dispatch({ changes, selection: { anchor: before.length + insert.length }, scrollIntoView: true });
  }

  type(text: string): void {
    this.#view.dispatch(this.#view.state.replaceSelection(text));
    this.#view.focus();
  }

  /** The selection, or else the last statement that begins before the cursor. */
  statement(): string {
    const { state } = this.#view;
    const { from, to } = state.selection.main;
    if (from < to) return state.sliceDoc(from, to).trim();
    const all = statementsIn(state.doc.toString());
    return (all.findLast(({ start }) => start <= from) ?? all[0])?.text ?? "";
  }
}
