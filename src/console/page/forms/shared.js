// Fields that more than one kind of object has.

import { asList, get } from "./values.js";

/** @import { Definition } from "../lib/answers.d.ts" */
/** @import { Field } from "./fields.js" */

/** @typedef {{ title: string, fields: Field[], isFolded?: boolean }} Section */

/**
 * @typedef {object} Setting What a form depends on, besides its own values.
 * @property {boolean} isNew
 * @property {boolean} isAdmin
 * @property {string[]} channels
 * @property {string} channel The one that the object reads, or empty.
 */

/**
 * What saving can lose. `secrets` are the keys for which the hub has one.
 * @typedef {(before: Definition, after: Definition, secrets: string[]) => (string | false)[]} Losses
 */

/**
 * @typedef {object} Form
 * @property {string} about
 * @property {(channel: string) => Definition} blank
 * @property {(values: Definition, setting: Setting) => Section[]} sections
 * @property {Losses} [losses]
 */

export const SSL_MODES = ["disabled", "preferred", "required", "verify_ca", "verify_identity"];

/**
 * @param {Setting} setting
 * @returns {Field}
 */
export const nameField = ({ isNew }) => ({
  key: "name",
  label: "Name",
  isRequired: true,
  isFixed: !isNew,
});

/** @type {Field} */
export const LABELS = {
  key: "labels",
  label: "Labels",
  type: "labels",
  example: "team=payments",
  hint: "A name=value on each line, to search and group by.",
};

/** @type {Field} */
export const CASCADES = {
  key: "cascades",
  label: "Rows that foreign keys change",
  type: "choice",
  options: ["follow", "ignore"],
  example: "follow",
  hint: "ignore goes without those that the source does not log.",
};

/**
 * @param {string} table The prefix of the keys, such as `output.`.
 * @returns {Field[]}
 */
export const certificates = (table) => [
  { key: `${table}ssl_ca_pem`, label: "Authority to trust, as PEM", type: "pem" },
  { key: `${table}ssl_cert_pem`, label: "Client certificate, as PEM", type: "pem" },
  { key: `${table}ssl_key_pem`, label: "Its key, as PEM", type: "pem", isSecret: true },
];

/**
 * @param {string} table
 * @param {Definition} values
 * @returns {Field[]}
 */
export const tls = (table, values) => [
  {
    key: `${table}ssl_mode`,
    label: "TLS",
    type: "choice",
    options: SSL_MODES,
    example: get(values, `${table}ssl_ca_pem`) ? "verify_ca" : "preferred",
  },
  ...certificates(table),
];

/**
 * @param {string} key
 * @param {string} channel
 * @returns {Field}
 */
export const tablesField = (key, channel) => ({
  key,
  label: "Tables",
  type: "list",
  example: "All tables",
  hint: "A pattern on each line, such as shop.* or shop.orders.",
  pick: { channel },
});

/**
 * @param {Setting} setting
 * @returns {Section[]}
 */
export const filters = ({ channel }) => [
  {
    title: "More filters",
    isFolded: true,
    fields: [
      { key: "exclude_tables", label: "Tables to leave out", type: "list", pick: { channel } },
      {
        key: "skip_loop_tags",
        label: "Skip what pipelines applied from these sites",
        type: "listOrAll",
        hint: "A site on each line, or true for all.",
      },
      {
        key: "skip_marker_tables",
        label: "Skip transactions that begin with these tables",
        type: "list",
      },
      CASCADES,
    ],
  },
  {
    title: "Hidden columns",
    isFolded: true,
    fields: [
      {
        key: "exclude_columns",
        label: "Columns to leave out",
        type: "list",
        pick: { channel, columns: true },
      },
      {
        key: "mask_columns",
        label: "Columns to mask",
        type: "list",
        hint: "Text and binary columns only.",
        pick: { channel, columns: true },
      },
      { key: "mask_key", label: "Key for the masks", type: "password", isSecret: true },
    ],
  },
];

/**
 * Whether a list has an entry that it lacked. `false` stands for an empty one.
 * @type {(before: unknown, after: unknown) => boolean}
 */
export const gains = (before, after) =>
  asList(after).some((each) => each !== false && !asList(before).includes(each));

/**
 * Whether tables may have left a list, which stands for all while it is empty.
 * @type {(before: unknown, after: unknown) => boolean}
 */
export const narrows = (before, after) =>
  asList(after).length > 0 && (asList(before).length === 0 || gains(after, before));

const LEAVING_OUT = [
  "exclude_tables",
  "skip_loop_tags",
  "skip_marker_tables",
  "exclude_columns",
  "mask_columns",
];

/**
 * Whether an edit makes `filters`, or `include_tables`, let less through.
 * @type {(before: Definition, after: Definition) => boolean}
 */
export const filtersMore = (before, after) =>
  before.name !== undefined &&
  (narrows(before.include_tables, after.include_tables) ||
    LEAVING_OUT.some((key) => gains(before[key], after[key])) ||
    (after.cascades === "ignore" && before.cascades !== "ignore"));
