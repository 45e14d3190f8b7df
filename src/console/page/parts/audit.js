// Who changed what, and when.

import { useState } from "preact/hooks";
import { route, withQuery } from "../lib/api.js";
import { list, utc } from "../lib/format.js";
import { useResource } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { href } from "../lib/place.js";
import { useHub } from "../lib/session.js";
import { Card, empty, loaded, pill, problems, table } from "./basics.js";

/** @import { AuditRecord, List } from "../lib/answers.d.ts" */
/** @import { Resource } from "../lib/hooks.js" */

const PAGE = 50;
const REFRESH_MS = 5000;

/** @param {string} object As KIND/NAME. */
function objectLink(object) {
  const [kind = "", ...name] = object.split("/");
  return html`<a href=${href(kind, name.join("/"))}>${object}</a>`;
}

/** @param {AuditRecord[]} records */
const records = (records) =>
  table(
    records,
    {
      When: ({ time }) => html`<time>${utc(time)}</time>`,
      Who: ({ user, address, via }) =>
        html`<div>${user}<small class="line">${list(via, address)}</small></div>`,
      What: ({ what, error }) =>
        html`<div class="prose">${what}${error && html`<p class="why error">${error}</p>`}</div>`,
      Object: ({ object }) => object && objectLink(object),
      Outcome: ({ outcome }) =>
        pill(outcome, { done: "ok", running: "plain" }[outcome] ?? "warning"),
    },
    (record) => record.id,
  );

/** @param {{ object?: string }} props */
export function AuditLog({ object }) {
  const { overview } = useHub();
  // The id before which each older page begins.
  const [starts, setStarts] = useState(/** @type {number[]} */ ([]));
  const address = withQuery(route("audit"), { object, limit: PAGE + 1, before: starts.at(-1) });
  /** @type {Resource<List<AuditRecord>>} */
  const page = useResource(address, REFRESH_MS);
  const older = page.data?.items[PAGE] && page.data.items[PAGE - 1]?.id;
  return html`
    ${problems(overview.problems.filter(({ subject }) => subject === "audit log"))}
    <${Card}>
      ${loaded(page, ({ items }) => (items.length > 0 ? records(items.slice(0, PAGE)) : empty("No changes are on record.")))}
      ${
        (starts.length > 0 || older !== undefined) &&
        html`
          <div class="buttons">
            <button type="button" aria-disabled=${starts.length === 0}
              onClick=${() => setStarts(starts.slice(0, -1))}>Newer</button>
            <button type="button" aria-disabled=${older === undefined}
              onClick=${() => older !== undefined && setStarts([...starts, older])}>Older</button>
          </div>`
      }
    <//>`;
}
