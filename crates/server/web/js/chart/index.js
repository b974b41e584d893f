// Shows a result in one of the ways that the editor and dashboards offer.

import { h, withShare } from "../dom.js";
import { resultTable } from "../table.js";
import { display, grouped, isNumeric, toNumber } from "../values.js";
import { empty } from "../widgets.js";
import { plot } from "./plot.js";
import { toSeries } from "./series.js";

/** @typedef {import("../values.js").Result} Result */

export const KINDS = ["table", "bar", "line", "area", "ranking", "number"];

/** @param {Result} result */
function figures({ columns, rows }) {
  if (rows.length > 1) throw new Error("A number needs a result of one row.");
  const figure = (/** @type {unknown} */ value, /** @type {number} */ index) =>
    h("div", {}, h("strong", {}, grouped(value)), h("span", { class: "muted" }, columns[index].name));
  return h("div", { class: "bar figures" }, rows[0].map(figure));
}

/** @param {Result} result */
function ranking({ columns, rows }) {
  const measure = columns.findIndex((column, index) => index > 0 && isNumeric(column));
  if (measure < 0) throw new Error("A ranking needs a column of names, then a column of numbers.");
  const most = rows.reduce((greatest, row) => Math.max(greatest, toNumber(row[measure]) || 0), 0);
  const entries = rows.map((row) => {
    const name = h("span", { class: "grow clip" }, display(row[0], columns[0]));
    return withShare(h("li", { class: "share" }, name, grouped(row[measure])), toNumber(row[measure]) / most);
  });
  return h("ul", { class: "ranking scroll" }, entries);
}

/** @param {Result} result @param {import("./plot.js").Options} options */
export function chart(result, options) {
  if (options.kind === "table" || !result.rows.length) return resultTable(result);
  try {
    if (options.kind === "number") return figures(result);
    if (options.kind === "ranking") return ranking(result);
    const data = toSeries(result, options.kind === "bar");
    if (!data.points.length) return empty("Nothing to draw", "The first column has no values.");
    return plot(data, { ...options, zoom: data.axis === "time" ? options.zoom : undefined });
  } catch (error) {
    return empty("This result does not suit the chart", error instanceof Error && error.message);
  }
}
