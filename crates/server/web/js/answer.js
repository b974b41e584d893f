// Runs the SQL of the editor or of a dashboard's panel, and draws its answer.

import { query } from "./api.js";
import { chart } from "./chart/index.js";
import { h } from "./dom.js";
import { zoomTo } from "./range-picker.js";
import { bind, limited, tokens } from "./sql.js";
import { rangeParameters } from "./time.js";
import { counted } from "./values.js";

const MOST_ROWS = 10_000;

/** @param {string} sql */
export const usesRange = (sql) => tokens(sql).some(({ kind }) => kind === "parameter");

/** @param {string} sql @param {string} range @param {AbortSignal} signal */
export async function answer(sql, range, signal) {
  const result = await query(bind(limited(sql, MOST_ROWS + 1), rangeParameters(range)), signal);
  if (result.rows.length <= MOST_ROWS) return result;
  const notes = [...result.notes, `Only the first ${counted(MOST_ROWS, "row")} are shown. A download has them all.`];
  return { ...result, rows: result.rows.slice(0, MOST_ROWS), notes };
}

/** @param {import("./values.js").Result} result @param {string} sql @param {string} kind @param {number} height */
export const showAnswer = (result, sql, kind, height) => [
  ...result.notes.map((note) => h("p", { class: "failure warn" }, note)),
  chart(result, { kind, height, zoom: usesRange(sql) ? zoomTo : undefined }),
];

/** Where an answer came from, and how long it took. @param {import("./values.js").Result} result */
export const provenance = ({ versions, milliseconds }) =>
  [...Object.entries(versions).map(([name, version]) => `${name} v${version}`), `${milliseconds} ms`].join(" · ");
