// The keys of a user.

import { filters, filtersMore, LABELS, nameField, tablesField } from "./shared.js";

/** @type {import("./shared.js").Form} */
export const USER = {
  about: "A user logs in to the hub: as a replica or a client, and to this console.",
  blank: (channel) => ({ channel }),
  losses: (before, after) => [
    filtersMore(before, after) &&
      "Replicas that log in as this user go on without what the new filter leaves out, and do not get it later.",
  ],
  sections: (values, setting) => [
    {
      title: "Login",
      fields: [
        nameField(setting),
        {
          key: "password",
          label: "Password",
          type: "password",
          isSecret: true,
          isRequired: values.password_hash === undefined,
        },
        {
          key: "role",
          label: "Role",
          type: "choice",
          example: "replica",
          options: [
            ["monitor", "monitor: sees status"],
            ["replica", "replica: also reads the log"],
            ["admin", "admin: also controls the hub"],
          ],
        },
        {
          key: "channel",
          label: "Channel that it reads",
          type: "choice",
          options: setting.channels,
          hint:
            values.channel === undefined && setting.channel
              ? `Without one, it reads ${setting.channel}.`
              : undefined,
        },
        {
          key: "hosts",
          label: "May log in from",
          type: "list",
          example: "Anywhere",
          hint: "An address or a network on each line, such as 10.1.0.0/16.",
        },
        LABELS,
        tablesField("include_tables", setting.channel),
      ],
    },
    ...filters(setting),
    {
      title: "Other passwords",
      isFolded: true,
      fields: [
        {
          key: "second_password",
          label: "Second password",
          type: "password",
          isSecret: true,
          hint: "Also accepted, while you change the first.",
        },
        {
          key: "password_hash",
          label: "A hash in place of the password",
          type: "password",
          hint: "From binrelay hash-password.",
        },
        { key: "second_password_hash", label: "A hash in place of the second", type: "password" },
      ],
    },
    {
      title: "Sources without GTIDs",
      isFolded: true,
      fields: [
        { key: "assign_gtids", label: "Give it the GTIDs that the hub assigns", type: "switch" },
        {
          key: "positions",
          label: "Whose file a name means, if both have used it",
          type: "choice",
          options: ["source", "hub"],
        },
      ],
    },
  ],
};
