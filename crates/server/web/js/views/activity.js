// Running jobs, rollouts and replicas, kept up to date.

import { call } from "../api.js";
import { h } from "../dom.js";
import { link } from "../route.js";
import { listing } from "../table.js";
import { ago, roughly } from "../time.js";
import { grouped, size } from "../values.js";
import { badge, card, empty, failure, repeat, replace } from "../widgets.js";

/**
 * @typedef {Record<"dataset" | "command" | "step" | "host" | "started", string>
 *   & Record<"rows_done" | "rows_pending" | "rows_failed" | "rows_per_second" | "bytes" | "bytes_done" | "bytes_per_second", number>
 *   & { seconds_left: number | null, stalled: boolean }} Job
 * @typedef {{ group: string | null, host: string, address: string, updated: string, down: boolean, version: number | null, wanted: number | null, error: string | null }} Replica
 * @typedef {{ to: number, groups: string[], moved: [string, number][], state: "running" | "done" | "failed", error: string | null, started: string }} Rollout
 * @typedef {{ dataset: string, groups: Record<string, number>, rollout: Rollout | null, replicas: Replica[] }} Serving
 */

const POLL_MILLISECONDS = 1500;

/**
 * A view that reloads itself. Only the parts that differ are replaced, so scrolling and selections survive.
 * @param {(signal: AbortSignal) => Promise<(HTMLElement | false)[]>} load @returns {import("../route.js").View}
 */
export function live(load) {
  const element = h("div", { class: "stack", "aria-busy": "true" });
  const refresh = async (/** @type {AbortSignal} */ signal) => {
    const parts = (await load(signal).catch((error) => [failure(error)])).flatMap((part) => part || []);
    if (signal.aborted) return;
    element.ariaBusy = "false";
    if (parts.length !== element.children.length) return replace(element, ...parts);
    parts.forEach((part, index) => {
      const old = element.children[index];
      if (part.isEqualNode(old)) return;
      const { scrollTop = 0, scrollLeft = 0 } = old.querySelector(".scroll") ?? {};
      old.replaceWith(part);
      part.querySelector(".scroll")?.scrollTo(scrollLeft, scrollTop);
    });
  };
  return { element, update: (_, signal) => repeat(POLL_MILLISECONDS, signal, () => refresh(signal)) };
}

/** @param {number} done @param {number} total */
export const progress = (done, total) =>
  total ? [h("progress", { value: done, max: total }), ` ${Math.floor((100 * done) / total)}%`] : "–";

/** @param {{ dataset: string }} row */
const datasetLink = ({ dataset }) => h("a", { href: link(["datasets", dataset]) }, dataset);

/** @param {number | null | undefined} version */
const versionName = (version) => (version ? `v${version}` : "–");

/** @param {Job[]} jobs */
export function jobsCard(jobs) {
  if (!jobs.length)
    return card("Jobs", empty("No jobs are running", "Loads, updates and derived columns show here while they work."));
  const settled = (/** @type {Job} */ job) => job.rows_done + job.rows_failed;
  const countsRows = (/** @type {Job} */ job) => settled(job) + job.rows_pending > 0;
  const table = listing(jobs, [
    ["Dataset", datasetLink],
    ["Step", (job) => job.step || job.command],
    ["State", ({ stalled }) => (stalled ? badge("stalled", "bad") : badge("running", "good"))],
    [
      "Progress",
      (job) =>
        countsRows(job) ? progress(settled(job), settled(job) + job.rows_pending) : progress(job.bytes_done, job.bytes),
    ],
    [
      "Rate",
      (job) => (countsRows(job) ? `${grouped(job.rows_per_second)} rows/s` : `${size(job.bytes_per_second)}/s`),
      "right",
    ],
    ["Left", (job) => (job.stalled || job.seconds_left === null ? "–" : roughly(job.seconds_left)), "right"],
    ["Failed", (job) => grouped(job.rows_failed), "right"],
    ["Host", ({ host }) => host],
    ["Started", ({ started }) => ago(started)],
  ]);
  return card("Jobs", table);
}

/** @param {Serving[]} serving */
function rolloutsCard(serving) {
  const rollouts = serving.flatMap(({ dataset, groups, rollout }) =>
    rollout ? [{ dataset, at: groups, ...rollout }] : [],
  );
  const tones = /** @type {const} */ ({ running: "warn", done: "good", failed: "bad" });
  const table = listing(rollouts, [
    ["Dataset", datasetLink],
    ["To", ({ to }) => versionName(to)],
    ["State", ({ state }) => badge(state, tones[state])],
    [
      "Groups",
      ({ groups, at, to }) =>
        groups.flatMap((group) => [badge(`${group} ${versionName(at[group])}`, at[group] === to ? "good" : ""), " "]),
    ],
    ["Started", ({ started }) => ago(started)],
    ["Error", ({ error }) => error && h("span", { title: error }, error)],
  ]);
  return rollouts.length > 0 && card("Rollouts", table);
}

/** @param {Replica} replica */
function replicaState({ down, error, version, wanted, updated }) {
  if (down) return [badge("down", "bad"), ` last seen ${ago(updated)}`];
  if (error) return [badge("failed", "bad"), " ", h("span", { title: error }, error)];
  return wanted && wanted !== version ? badge(`fetching v${wanted}`, "warn") : badge("serving", "good");
}

/** @param {Serving[]} serving */
export function replicasCard(serving) {
  const rows = serving.flatMap(({ dataset, replicas }) => replicas.map((replica) => ({ ...replica, dataset })));
  if (!rows.length)
    return card("Replicas", empty("No replicas to show", "Each server of this store reports here what it serves."));
  const table = listing(rows, [
    ["Dataset", datasetLink],
    ["Group", ({ group }) => group ?? "–"],
    ["Host", ({ host }) => host],
    ["Address", ({ address }) => address],
    ["Version", ({ version }) => versionName(version)],
    ["State", replicaState],
  ]);
  return card("Replicas", table);
}

export const activity = async () =>
  live(async (signal) => {
    const [{ jobs }, { datasets }] = await Promise.all([call("jobs", { signal }), call("replicas", { signal })]);
    return [h("h1", {}, "Activity"), jobsCard(jobs), rolloutsCard(datasets), replicasCard(datasets)];
  });
