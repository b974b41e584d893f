// The list of datasets, and one dataset's columns, versions, jobs and replicas.

import { call, datasets } from "../api.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { quote } from "../sql.js";
import { listing } from "../table.js";
import { ago } from "../time.js";
import { counted, grouped } from "../values.js";
import { badge, card, empty } from "../widgets.js";
import { jobsCard, live, progress, replicasCard } from "./activity.js";

/**
 * @typedef {import("../api.js").Dataset} Dataset
 * @typedef {{ name: string, definition: string, candidate: boolean, done: number, pending: number, failed: number }} Derived
 * @typedef {object} Version Someone who may read only part of a dataset gets only the version and its time.
 * @property {number} version
 * @property {string} time
 * @property {string} [command]
 * @property {string} [detail]
 * @property {string} [user]
 * @property {number} [added]
 * @property {number} [changed]
 * @property {number} [removed]
 * @property {number} [rejected]
 * @property {number} [rows]
 */

/** @param {number | null | undefined} count */
const figure = (count) => (typeof count === "number" ? grouped(count) : "–");

/** @param {string} time */
const when = (time) => h("time", { title: time }, ago(time));

/** @param {string} name */
const actions = (name) => [
  h("a", { class: "button", href: link(["sql"], { sql: `select * from ${quote(name)} limit 100` }) }, "Query"),
  h("a", { class: "button primary", href: link(["explore", name]) }, "Explore"),
];

export const noDatasets = () =>
  empty(
    "No datasets to show",
    "Load one with ",
    h("code", {}, "shardmill load NAME FILE"),
    ", or ask for your team to be given access.",
  );

/** @param {Dataset[]} all */
const overview = (all) =>
  listing(all, [
    [
      "Name",
      ({ name, restricted }) => [
        h("a", { href: link(["datasets", name]) }, name),
        " ",
        restricted && badge("partial access"),
      ],
    ],
    ["Rows", ({ rows }) => figure(rows), "right"],
    ["Columns", ({ columns }) => grouped(columns.length), "right"],
    ["Key", ({ key }) => key.join(", ") || "–"],
    ["Version", ({ version }) => badge(`v${version}`)],
    ["Updated", ({ updated }) => when(updated)],
    [
      "",
      ({ name }) => h("a", { href: link(["explore", name]), "aria-label": `Explore ${name}` }, "Explore →"),
      "right",
    ],
  ]);

/** @param {Dataset} dataset @param {Derived[]} derived */
const columnList = ({ columns, key, time }, derived) =>
  listing(columns, [
    ["Name", ({ name }) => name],
    ["Type", ({ type }) => h("code", {}, type)],
    [
      "Role",
      ({ name, text_index }) => {
        const roles = {
          key: key.includes(name),
          time: name === time,
          "word index": text_index,
          derived: derived.some((each) => each.name === name),
        };
        return Object.entries(roles).flatMap(([role, holds]) => (holds ? [badge(role, "good"), " "] : []));
      },
    ],
  ]);

/** @param {Derived[]} derived */
const derivedList = (derived) =>
  listing(derived, [
    ["Name", ({ name, candidate }) => [name, " ", candidate && badge("candidate", "warn")]],
    ["Definition", ({ definition }) => h("code", { title: definition }, definition)],
    ["Progress", ({ done, pending, failed }) => progress(done + failed, done + failed + pending)],
    ["Pending", ({ pending }) => grouped(pending), "right"],
    ["Failed", ({ failed }) => grouped(failed), "right"],
  ]);

/** @param {Version[]} versions @param {number} served */
const versionList = (versions, served) =>
  listing(versions, [
    ["Version", ({ version }) => [`v${version} `, version === served && badge("served here", "good")]],
    ["When", ({ time }) => when(time)],
    ["Command", ({ command, detail }) => [command, " ", h("span", { class: "muted" }, detail)]],
    ["By", ({ user }) => user],
    ["Added", (each) => figure(each.added), "right"],
    ["Changed", (each) => figure(each.changed), "right"],
    ["Removed", (each) => figure(each.removed), "right"],
    ["Rejected", (each) => figure(each.rejected), "right"],
    ["Rows", (each) => figure(each.rows), "right"],
  ]);

/** @param {string} name @param {AbortSignal} signal */
async function details(name, signal) {
  const path = `datasets/${encodeURIComponent(name)}`;
  const [dataset, { versions }, status, replicas] = await Promise.all(
    [path, `${path}/versions?limit=50`, `${path}/status`, "replicas"].map((each) => call(each, { signal })),
  );
  const summary = [
    dataset.rows !== null && counted(dataset.rows, "row"),
    counted(dataset.columns.length, "column"),
    `version ${dataset.version}`,
  ];
  return [
    h(
      "div",
      { class: "bar" },
      h("h1", {}, name),
      h("span", { class: "muted grow" }, summary.filter(Boolean).join(" · ")),
      actions(name),
    ),
    status.jobs.length > 0 && jobsCard(status.jobs),
    card("Columns", columnList(dataset, status.derived)),
    status.derived.length > 0 && card("Derived columns", derivedList(status.derived)),
    card("Versions", versionList(versions, dataset.version)),
    replicasCard(replicas.datasets.filter((/** @type {{ dataset: string }} */ each) => each.dataset === name)),
  ];
}

/** @param {string[]} path */
export const datasetsView = async ([name]) =>
  live(async (signal) => {
    if (name) return details(name, signal);
    const all = await datasets();
    return [h("h1", {}, "Datasets"), h("section", { class: "card" }, all.length ? overview(all) : noDatasets())];
  });
