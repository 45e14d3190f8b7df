// Picks tables or columns from a channel's real schema.

import { useState } from "preact/hooks";
import { route, withQuery } from "../lib/api.js";
import { typed, useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { empty, loaded, notes } from "../parts/basics.js";

/** @import { List, Table } from "../lib/answers.d.ts" */
/** @import { Resource } from "../lib/hooks.js" */

const MOST_TABLES = 300;
/** Listed only in a search, since they would hide the user's own. */
const SYSTEM_DATABASES = ["binrelay", "mysql", "sys"];

/**
 * The pattern that matches just this name.
 * @param {string[]} parts
 */
export const patternOf = (...parts) =>
  parts
    .map((part) => (/^[\p{L}\p{N}_-]+$/u.test(part) ? part : `\`${part.replaceAll("`", "``")}\``))
    .join(".");

/**
 * A channel's tables whose names have this text.
 * @param {string | null} channel
 * @param {string} text
 * @returns {Resource<List<Table>>}
 */
export const useTables = (channel, text) =>
  useResource(
    channel
      ? withQuery(route("channels", channel, "tables"), { like: text, limit: MOST_TABLES })
      : null,
  );

/**
 * @param {object} props
 * @param {string} props.channel
 * @param {boolean} [props.columns]
 * @param {unknown[]} props.patterns
 * @param {(value: unknown) => void} props.onValue
 */
export function SchemaPicker({ channel, columns, patterns, onValue }) {
  const [isOpen, setOpen] = useState(false);
  const [text, setText] = useState("");
  const tables = useTables(isOpen ? channel : null, text.trim());

  /**
   * @param {string} pattern
   * @param {string} caption
   * @param {boolean} [isCovered] By a wider pattern.
   */
  const tick = (pattern, caption, isCovered = false) => {
    const isPicked = patterns.includes(pattern);
    const next = isPicked ? patterns.filter((each) => each !== pattern) : [...patterns, pattern];
    return html`
      <label class="tick" key=${pattern}>
        <input type="checkbox" value=${pattern} checked=${isPicked || isCovered}
          disabled=${isCovered && !isPicked} onChange=${() => onValue(next.length ? next : undefined)} />
        ${caption}
      </label>`;
  };
  /** @param {Table[]} items */
  const byDatabase = (items) =>
    [...Map.groupBy(items, (item) => item.database)].map(([database, members]) => {
      const all = `${patternOf(database)}.*`;
      return html`
        <fieldset key=${database}>
          <legend>${database}</legend>
          ${tick(all, "All, and those to come")}
          ${members.map(({ table }) => tick(patternOf(database, table), table, patterns.includes(all)))}
        </fieldset>`;
    });
  /** @param {Table[]} items */
  const byTable = (items) =>
    items.map(
      ({ database, table, columns }) => html`
        <fieldset key=${patternOf(database, table)}>
          <legend>${database}.${table}</legend>
          ${columns.map(({ name }) => tick(patternOf(database, table, name), name))}
        </fieldset>`,
    );
  /** @param {List<Table>} list */
  const draw = ({ items, is_cut, notes: remarks }) => [
    notes(remarks),
    (columns ? byTable : byDatabase)(
      items.filter(({ database }) => text || !SYSTEM_DATABASES.includes(database)),
    ),
    is_cut && empty("There are more. Type a part of the name to find them."),
    items.length === 0 && empty(text ? "No table has that in its name." : "No table is known."),
  ];
  /** @param {KeyboardEvent} event */
  const keepForm = (event) => event.key === "Enter" && event.preventDefault();
  return html`
    <button type="button" class="small" aria-expanded=${isOpen} disabled=${!channel}
      onClick=${() => setOpen(!isOpen)}>Pick ${columns ? "columns" : "tables"}</button>
    ${
      isOpen &&
      channel &&
      html`
        <div class="picker">
          <input type="search" aria-label="Find a table" placeholder="Find a table of ${channel}"
            value=${text} onInput=${typed(setText)} onKeyDown=${keepForm} />
          <div>${loaded(tables, draw)}</div>
        </div>`
    }`;
}
