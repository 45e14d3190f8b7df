// Creates or edits a channel, a pipeline, a subscription or a user.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { CHANNEL } from "../forms/channel.js";
import { Clash } from "../forms/clash.js";
import { Fields, toBody } from "../forms/fields.js";
import { PIPELINE } from "../forms/pipeline.js";
import { SUBSCRIPTION } from "../forms/subscription.js";
import { USER } from "../forms/user.js";
import { changedKeys, get, isSame, keysOf, merge, put } from "../forms/values.js";
import { ApiError, asApiError, ask, requestChange, route, withQuery } from "../lib/api.js";
import { setting, singular } from "../lib/format.js";
import { submitted, useResource, useTask } from "../lib/hooks.js";
import { html } from "../lib/html.js";
import { go, href } from "../lib/place.js";
import { useHub } from "../lib/session.js";
import { dropUnsaved, useUnsaved } from "../lib/unsaved.js";
import { Card, empty, Failure, facts, Heading, loaded } from "../parts/basics.js";
import { ActionDialog } from "../parts/dialog.js";
import { findings } from "../parts/findings.js";
import { IN_THE_FILE } from "../parts/object.js";
import { toast } from "../parts/toast.js";

/** @import { Field } from "../forms/fields.js" */
/** @import { Form, Section } from "../forms/shared.js" */
/** @import { Definition, Entry, Finding, Kind } from "../lib/answers.d.ts" */
/** @import { Resource } from "../lib/hooks.js" */
/** @import { Place } from "../lib/place.js" */

/** @type {Record<Kind, Form>} */
const FORMS = { channels: CHANNEL, pipelines: PIPELINE, subscriptions: SUBSCRIPTION, users: USER };

/** @param {Section[]} sections */
const fieldsOf = (sections) => sections.flatMap((section) => section.fields);

/**
 * A folded section begins open if it has anything set.
 * @param {{ section: Section, values: Definition, secrets: string[] }} props And those of `Fields`.
 */
function FormSection({ section: { title, fields, isFolded }, ...props }) {
  const isSet = (/** @type {Field} */ { key }) =>
    get(props.values, key) !== undefined || props.secrets.includes(key);
  const [beginsOpen] = useState(fields.some(isSet));
  const content = html`<${Fields} fields=${fields} ...${props} />`;
  if (!isFolded) return html`<${Card} title=${title}>${content}<//>`;
  return html`
    <details class="card" open=${beginsOpen}><summary><h2>${title}</h2></summary>${content}</details>`;
}

/**
 * Takes the user to the field that the hub has refused.
 * @param {ApiError} [error]
 */
function useFocusOnFault(error) {
  const form = useRef(/** @type {HTMLFormElement | null} */ (null));
  useLayoutEffect(() => {
    const field = /** @type {HTMLElement | null} */ (form.current?.querySelector("[aria-invalid]"));
    field?.closest("details")?.setAttribute("open", "");
    field?.focus();
  }, [error]);
  return form;
}

/**
 * The channel that the object will read once it is saved. Empty if there is none, or it is not known yet.
 * @param {Kind} kind
 * @param {Definition} values
 * @param {Definition} before
 */
function useChannel(kind, values, before) {
  const { session, channels, isAdmin } = useHub();
  const goesByUser = values.channel === undefined && ["users", "subscriptions"].includes(kind);
  const user = `${kind === "users" ? (values.name ?? "") : (values.user ?? session.user)}`;
  /** @type {Resource<{ channel: string | null }>} */
  const ofUser = useResource(
    goesByUser && isAdmin ? withQuery(route("default-channel"), { user }) : null,
  );
  if (goesByUser) return isAdmin ? (ofUser.data?.channel ?? "") : session.channel;
  return `${values.channel ?? before.channel ?? (channels.length === 1 ? channels[0] : "")}`;
}

/** @param {{ kind: Kind, entry?: Entry, initial: Definition }} props */
function Editor({ kind, entry, initial }) {
  const { channels, isAdmin } = useHub();
  const form = FORMS[kind];
  // The version that the edits are made on. Only a merge moves it.
  const [base, setBase] = useState(entry);
  const [values, setValues] = useState(initial);
  const [checked, setChecked] = useState(
    /** @type {{ body: Definition, findings: Finding[] } | null} */ (null),
  );
  const [theirs, setTheirs] = useState(/** @type {Entry | null} */ (null));
  const [isAsking, setAsking] = useState(false);
  const task = useTask();
  const element = useFocusOnFault(task.error);
  const before = base?.definition ?? {};
  useUnsaved(changedKeys(initial, values).length > 0);

  const channel = useChannel(kind, values, before);
  const sections = form.sections(values, { isNew: !base, isAdmin, channels, channel });
  const fields = fieldsOf(sections);
  const isShown = (/** @type {string} */ key) => fields.some((field) => field.key === key);

  // A key whose field a choice has taken away is not sent. One that never had a field is.
  const everShown = useRef(new Set()).current;
  for (const { key } of fields) everShown.add(key);
  const kept = [...everShown].reduce(
    (all, key) => (isShown(key) ? all : put(all, key, undefined)),
    values,
  );
  const body = toBody(fields, kept);
  const otherKeys = keysOf(body).filter((key) => !isShown(key));

  const name = `${body.name}`;
  const losses = form.losses?.(before, body, base?.secrets ?? []).filter(Boolean) ?? [];
  const found = checked && isSame(checked.body, body) ? checked.findings : null;
  const bodyNow = useRef(body);
  bodyNow.current = body;

  const check = async () => {
    /** @type {{ findings: Finding[] }} */
    const { findings } = await ask("POST", route(kind, name, "check"), { body });
    setChecked({ body, findings });
    return findings;
  };
  /** Whether someone else has saved meanwhile, which is then shown. */
  const isOvertaken = async () => {
    /** @type {Entry | undefined} */
    const latest = base && (await ask("GET", route(kind, name, "entry")));
    if (!latest || latest.etag === base?.etag) return false;
    setTheirs(latest);
    return true;
  };
  const save = async () => {
    /** @type {Record<string, string>} */
    const headers = base ? { "If-Match": base.etag } : { "If-None-Match": "*" };
    try {
      const { status } = await requestChange("PUT", route(kind, name), { body, headers });
      const later = status === 202 ? ". Its archive changes only when the hub restarts." : "";
      toast(`Saved ${singular(kind)} ${name}${later}`);
      if (!element.current) return;
      dropUnsaved();
      go(href(kind, name));
    } catch (error) {
      if (asApiError(error).status !== 412) throw error;
      if (!base)
        throw new ApiError(412, `there already is a ${singular(kind)} named ${name}`, "name");
      if (!(await isOvertaken())) throw error;
    }
  };
  const confirmAndSave = async () => (losses.length > 0 ? setAsking(true) : save());
  const checkAndSave = async () => {
    if (await isOvertaken()) return;
    // The checks can take long, and meanwhile the form may have been left or changed.
    if ((await check()).length > 0 || !element.current) return;
    if (!isSame(bodyNow.current, body)) {
      throw new ApiError(
        409,
        "the form was changed during the checks, so nothing was saved. Save it again.",
      );
    }
    await confirmAndSave();
  };
  const takeTheirs = () => {
    if (!theirs) return;
    let merged = merge(before, values, theirs.definition);
    // A password was typed for the address that the form had then.
    for (const { key, url } of fields) {
      if (url && changedKeys(values, merged).includes(url)) merged = put(merged, key, undefined);
    }
    setValues(merged);
    setBase(theirs);
    setTheirs(null);
    toast("Merged. Look it over, and save again.");
  };

  const confirmation = {
    label: "Save",
    title: `Save ${singular(kind)} ${name}`,
    loss: { what: losses.join(" "), name },
    send: save,
  };
  return html`
    <form class="editor" ref=${element} onSubmit=${submitted(() => task.run(checkAndSave))}>
      <${Heading} title=${base ? `Edit ${singular(kind)} ${name}` : `New ${singular(kind)}`} about=${form.about} />
      ${sections.map(
        (section) => html`<${FormSection} key=${section.title} section=${section} values=${values}
          onChange=${setValues} secrets=${base?.secrets ?? []} error=${task.error} />`,
      )}
      ${
        otherKeys.length > 0 &&
        html`<${Card} title="Other keys, which stay as they are">
          ${facts(Object.fromEntries(otherKeys.map((key) => [key, setting(get(body, key))])))}
        <//>`
      }
      <div class="dock">
        <div class="outcome">${task.error ? html`<${Failure} error=${task.error} />` : found && findings(found)}</div>
        <div class="buttons">
          <button class="primary" aria-busy=${task.isBusy}>Check and save</button>
          <button type="button" onClick=${() => element.current?.reportValidity() && task.run(check)}>Check only</button>
          ${!!found?.length && html`<button type="button" onClick=${() => task.run(confirmAndSave)}>Save anyway</button>`}
          <a class="button" href=${base ? href(kind, name) : href(kind === "users" ? kind : "")}
            onClick=${dropUnsaved}>Cancel</a>
        </div>
      </div>
    </form>
    ${isAsking && html`<${ActionDialog} action=${confirmation} onClose=${() => setAsking(false)} />`}
    ${
      theirs &&
      html`<${Clash} object="${kind}/${name}" base=${before} mine=${kept} theirs=${theirs.definition}
        onMerge=${takeTheirs} onClose=${() => setTheirs(null)} />`
    }`;
}

/** @param {string} why */
const refusal = (why) => html`<${Heading} title="Not editable" />${empty(why)}`;

/** @param {{ place: Place }} props */
export function NewScreen({ place }) {
  const { session, mayEdit } = useHub();
  const kind = /** @type {Kind} */ (place.path[1]);
  if (!Object.hasOwn(FORMS, kind)) return refusal("There is no such kind of object.");
  if (!mayEdit(kind)) return refusal("This takes the role admin.");
  const channel = session.channel;
  return html`<${Editor} kind=${kind} initial=${FORMS[kind].blank(channel)} />`;
}

/** @param {{ place: Place }} props */
export function EditScreen({ place }) {
  const { mayEdit } = useHub();
  const [kind, name] = /** @type {[Kind, string]} */ (place.path);
  /** @type {Resource<Entry>} */
  const resource = useResource(route(kind, name, "entry"));
  // Later answers must not reach the form, not even "there is no such thing any more".
  const first = useRef(resource.data);
  first.current ??= resource.data;
  return loaded(first.current ? { data: first.current } : resource, (entry) => {
    if (entry.defined_in === "file") return refusal(IN_THE_FILE);
    if (!mayEdit(kind, entry.definition.user)) return refusal("This takes the role admin.");
    return html`<${Editor} kind=${kind} entry=${entry} initial=${entry.definition} />`;
  });
}
