// From "rows are gone" to the command that brings them back.

import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { Fields } from "../forms/fields.js";
import { patternOf, useTables } from "../forms/picker.js";
import { tablesField } from "../forms/shared.js";
import { asList, isTable } from "../forms/values.js";
import { asApiError, ask, route, withQuery } from "../lib/api.js";
import { bytes, count, plural, utc } from "../lib/format.js";
import { submitted, typed, useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { go, href, setQuery } from "../lib/place.js";
import { useHub } from "../lib/session.js";
import { Card, Code, empty, Heading, loaded, pill, table, tabs } from "../parts/basics.js";
import { sideBySide } from "../parts/rows.js";

/** @import { Field } from "../forms/fields.js" */
/** @import { Definition, List, RowChange, Transaction } from "../lib/answers.d.ts" */
/** @import { Resource } from "../lib/hooks.js" */
/** @import { Content } from "../lib/html.js" */
/** @import { Place } from "../lib/place.js" */

/** @typedef {(gtid: string, caption?: string) => Content} Tick Draws the box that picks one to undo. */
/** @typedef {{ channel: string, query: Place["query"] }} Props */

const LIMIT = 200;
/** Between commas, but for those in a quoted name. */
const PATTERNS = /(?:`[^`]*`|[^,])+/g;

/** The types that have an empty string among their values. */
const STRINGS = /^((var)?(char|binary)|\w*(text|blob)|enum|set)/i;

/** @type {Record<string, [string, string]>} */
const OPERATIONS = {
  c: ["inserted", "ok"],
  u: ["updated", "plain"],
  d: ["deleted", "error"],
  t: ["truncated or dropped", "error"],
  s: ["perhaps changed by a statement", "warning"],
};

/** @type {Field[]} */
const TIMES = [
  { key: "from", label: "From, in UTC", example: "2026-01-31 09:00:00" },
  { key: "until", label: "Until, in UTC", example: "Now" },
];

/** @param {{ channel: string, gtids: string[], tables?: string }} props */
function Undo({ channel, gtids, tables }) {
  const address = withQuery(route("channels", channel, "undo-command"), {
    gtids: gtids.join(","),
    tables,
  });
  /** @type {Resource<{ command: string, apply: string, notes: string[] }>} */
  const commands = useResource(address);
  return html`
    <section class="card dock undo" aria-label="Undo">
      <h2>Undo ${plural(gtids.length, "transaction")}${tables && ` in ${tables}`}</h2>
      ${loaded(
        commands,
        ({ command, apply, notes: remarks }) => html`
          <p>Try it. This only reads, and prints the SQL:</p>
          <${Code} text=${command} />
          <p>Then take it back. It stops at a row that has been written since:</p>
          <${Code} text=${apply} />
          ${remarks.map((remark) => html`<p><small>${remark}</small></p>`)}`,
      )}
    </section>`;
}

/**
 * One search, which may take long, and ends when this is no longer drawn.
 * @template T
 * @param {object} props
 * @param {string} props.channel
 * @param {string} props.address
 * @param {string} [props.tables] What the undo is limited to.
 * @param {(items: T[], tick: Tick) => Content} props.draw
 * @param {() => void} props.onCancel
 */
function Results({ channel, address, tables, draw, onCancel }) {
  const [found, setFound] = useState(/** @type {Resource<List<T>>} */ ({}));
  const [picked, setPicked] = useState(/** @type {string[]} */ ([]));
  useEffect(() => {
    const left = new AbortController();
    ask("GET", address, { signal: left.signal }).then(
      (data) => setFound({ data }),
      (error) => setFound({ error: asApiError(error) }),
    );
    return () => left.abort();
  }, [address]);
  /** @type {Tick} */
  const tick = (gtid, caption) => {
    const isPicked = picked.includes(gtid);
    const flip = () =>
      setPicked(isPicked ? picked.filter((each) => each !== gtid) : [...picked, gtid]);
    return html`
      <label class="tick">
        <input type="checkbox" aria-label="Undo ${gtid}" checked=${isPicked} onChange=${flip} />${caption}
      </label>`;
  };
  if (!found.data && !found.error) {
    return html`<${Card}>
      ${empty(html`Searching the log… <button type="button" class="small" onClick=${onCancel}>Stop</button>`)}
    <//>`;
  }
  return loaded(found, ({ items, is_cut }) => [
    html`<p class="about count" role="status">
      ${items.length === 0 ? "Nothing was found." : `Found ${count(items.length)}. Tick those to undo.`}
      ${is_cut && " These are the oldest, and there are more: give a later From, or narrow the search."}
    </p>`,
    items.length > 0 && draw(items, tick),
    picked.length > 0 && html`<${Undo} channel=${channel} gtids=${picked} tables=${tables} />`,
  ]);
}

/**
 * The search is in the URL, so it can be shared, and runs when the link is opened.
 * @param {Place["query"]} query
 */
function useSearch(query) {
  const [runs, setRuns] = useState(0);
  const { run, ...parameters } = query;
  return {
    parameters: run === undefined ? null : { ...parameters, limit: LIMIT },
    key: JSON.stringify([runs, query]),
    /** @param {Record<string, string>} parameters */
    start(parameters) {
      setQuery({ ...parameters, run: "1" });
      setRuns(runs + 1);
    },
    stop: () => setQuery({ run: "" }),
  };
}

/**
 * A field's state, which follows the URL: a link that is opened must not get another search's form.
 * @template T
 * @param {T} inUrl
 */
function useFromUrl(inUrl) {
  const state = useState(inUrl);
  useLayoutEffect(() => state[1](inUrl), [JSON.stringify(inUrl)]);
  return state;
}

/**
 * @param {Field[]} fields
 * @param {Definition} values
 */
const asParameters = (fields, values) =>
  Object.fromEntries(fields.map(({ key }) => [key, asList(values[key]).join(",")]));

/** @type {(items: Transaction[], tick: Tick) => Content} */
const transactions = (items, tick) => html`
  <${Card}>
    ${table(items, {
      Committed: ({ gtid, time }) => tick(gtid, utc(time)),
      Transaction: ({ gtid, tables, statement }) => html`
        <div class="prose">
          ${asList(tables).join(", ")}<small class="line">${gtid}</small>
          ${statement && html`<code class="statement">${statement}</code>`}
        </div>`,
      Inserted: ({ inserted }) => inserted !== null && count(inserted),
      Updated: ({ updated }) => updated !== null && count(updated),
      Deleted: ({ deleted }) => deleted !== null && count(deleted),
      Size: (transaction) => bytes(transaction.bytes),
    })}
  <//>`;

/** @param {Props} props */
function Transactions({ channel, query }) {
  const [values, setValues] = useFromUrl(
    /** @type {Definition} */ ({ ...query, run: undefined, tables: query.tables?.match(PATTERNS) }),
  );
  const search = useSearch(query);
  /** @type {Field[]} */
  const fields = [
    tablesField("tables", channel),
    ...TIMES,
    { key: "min_deleted", label: "Deleted at least", type: "number", example: "rows" },
    { key: "min_updated", label: "Updated at least", type: "number", example: "rows" },
    { key: "min_inserted", label: "Inserted at least", type: "number", example: "rows" },
  ];
  return html`
    <form class="card search" onSubmit=${submitted(() => search.start(asParameters(fields, values)))}>
      <${Fields} fields=${fields} values=${values} onChange=${setValues} />
      <button class="primary">Search</button>
    </form>
    ${
      search.parameters &&
      html`<${Results} key=${search.key} channel=${channel} tables=${query.tables} draw=${transactions}
        address=${withQuery(route("channels", channel, "transactions"), search.parameters)} onCancel=${search.stop} />`
    }`;
}

/** @type {(items: RowChange[], tick: Tick) => Content} */
const changes = (items, tick) =>
  items.map(({ gtid, time, op, before, after }) => {
    const [what, tone] = OPERATIONS[op] ?? [op, "plain"];
    return html`
      <${Card} title=${html`${pill(what, tone)} ${utc(time)}<small class="line">${gtid}</small>`}
        aside=${tick(gtid, "Undo its transaction")}>
        ${(before || after) && sideBySide({ title: "Before", row: before }, { title: "After", row: after })}
      <//>`;
  });

/** @param {string} [text] */
function parseKey(text) {
  try {
    const key = JSON.parse(text ?? "");
    return isTable(key) ? key : {};
  } catch {
    return {};
  }
}

/** @param {Props} props */
function RowHistory({ channel, query }) {
  const [name, setName] = useFromUrl(query.table ?? "");
  const [key, setKey] = useFromUrl(parseKey(query.key));
  const [times, setTimes] = useFromUrl(
    /** @type {Definition} */ ({ from: query.from, until: query.until }),
  );
  const search = useSearch(query);
  const tables = useTables(channel, name.replaceAll("`", "")).data?.items ?? [];
  const chosen = tables.find(({ database, table }) => patternOf(database, table) === name);
  // A table without a key is searched by any of its columns, and one that is gone by a name that is typed.
  const columns = chosen?.key.length ? chosen.key : chosen?.columns.map((column) => column.name);
  const [[typedColumn, typedValue] = ["", ""]] = Object.entries(key);
  const start = () => {
    const given = Object.entries(key).filter(
      ([column, value]) => value !== undefined && (columns?.includes(column) ?? column !== ""),
    );
    search.start({
      ...asParameters(TIMES, times),
      table: name,
      key: JSON.stringify(Object.fromEntries(given)),
    });
  };
  /** @type {(label: string, name: string, value: unknown, set: (text: string) => void) => Content} */
  const box = (label, name, value, set) => html`
    <label class="field" key=${name}>
      <span>${label}</span>
      <input name=${name} autocomplete="off" value=${value ?? ""} onInput=${typed(set)} />
    </label>`;
  /**
   * An empty box leaves its column out of the search, so the empty string takes a tick.
   * @param {string} column
   */
  const keyBox = (column) => {
    const set = (/** @type {string | undefined} */ value) => setKey({ ...key, [column]: value });
    const isEmpty = key[column] === "";
    const type = chosen?.columns.find(({ name }) => name === column)?.type ?? "";
    return html`
      <div class="field" key=${column}>
        <label for="key.${column}">${column}</label>
        <input id="key.${column}" name="key.${column}" autocomplete="off" value=${key[column] ?? ""}
          onInput=${typed((text) => set(text || undefined))} />
        ${
          STRINGS.test(type) &&
          html`<label class="tick">
            <input type="checkbox" name="empty.${column}" aria-label="${column} is the empty string"
              checked=${isEmpty} onChange=${() => set(isEmpty ? undefined : "")} />Empty string
          </label>`
        }
      </div>`;
  };
  return html`
    <form class="card search" onSubmit=${submitted(start)}>
      <div class="fields">
        <label class="field">
          <span>Table</span>
          <input name="table" list="tables" required autocomplete="off" placeholder="shop.orders"
            value=${name} onInput=${typed(setName)} />
          <datalist id="tables">
            ${tables.map(({ database, table }) => html`<option value=${patternOf(database, table)} />`)}
          </datalist>
        </label>
        ${
          columns?.map(keyBox) ?? [
            box("Column of the key", "column", typedColumn, (column) =>
              setKey({ [column]: typedValue }),
            ),
            box("Its value", "value", typedValue, (value) => setKey({ [typedColumn]: value })),
          ]
        }
      </div>
      <${Fields} fields=${TIMES} values=${times} onChange=${setTimes} />
      <button class="primary">Search</button>
    </form>
    ${
      search.parameters &&
      html`<${Results} key=${search.key} channel=${channel} draw=${changes}
        address=${withQuery(route("channels", channel, "history"), search.parameters)} onCancel=${search.stop} />`
    }`;
}

/** @param {{ place: Place }} props */
export function SearchScreen({ place: { path, query } }) {
  const { session, channels, maySearch } = useHub();
  const [, channel = session.channel, mode = ""] = path;
  const isRow = mode === "row";
  const pick = typed((name) => go(isRow ? href("search", name, "row") : href("search", name)));
  return html`
    <${Heading} title="Find and undo" about="Find what changed your rows, and get the command that takes it back.">
      <label>
        Channel
        <select name="channel" value=${channel} onChange=${pick}>
          ${channels.filter(maySearch).map((name) => html`<option key=${name} value=${name}>${name}</option>`)}
        </select>
      </label>
    <//>
    ${tabs("What to search", [
      { title: "Transactions", link: href("search", channel), isCurrent: !isRow },
      { title: "A row's history", link: href("search", channel, "row"), isCurrent: isRow },
    ])}
    <${isRow ? RowHistory : Transactions} key=${channel} channel=${channel} query=${query} />`;
}
