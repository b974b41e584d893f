// Turns a query's result into series: the first column is the x axis, and each numeric column after it is a series.

import { parseTime, timeLabel } from "../time.js";
import { display, isNumeric, isTime, text, toNumber } from "../values.js";

/**
 * @typedef {object} Data
 * @property {"time" | "number" | "category"} axis
 * @property {{ x: number, label: string }[]} points In the order of `x`.
 * @property {{ name: string, values: unknown[] }[]} series A value for each point, or `null`.
 */

const MOST_SERIES = 24;
const MOST_POINTS = 5000;

/** With three columns, text in the second names the series. @param {import("../values.js").Result} result @param {boolean} bars @returns {Data} */
export function toSeries({ columns, rows: allRows }, bars) {
  const measures = [...columns.keys()].filter((index) => index > 0 && isNumeric(columns[index]));
  if (!measures.length) throw new Error("A chart needs a column for the x axis, then a column of numbers.");
  const axis = isTime(columns[0]) ? "time" : isNumeric(columns[0]) && !bars ? "number" : "category";
  const place = (/** @type {unknown} */ value) => (axis === "time" ? parseTime(text(value)) : toNumber(value));
  const placed = () =>
    allRows.filter(([x]) => x !== null && Number.isFinite(place(x))).sort(([a], [b]) => place(a) - place(b));
  const splits = columns.length === 3 && !isNumeric(columns[1]);

  /** @type {Data["points"]} */
  const points = [];
  /** @type {Map<string, number>} */
  const positions = new Map();
  /** @type {Map<string, unknown[]>} */
  const series = new Map();
  for (const row of axis === "category" ? allRows : placed()) {
    const key = JSON.stringify(row[0]);
    const position = positions.get(key) ?? points.length;
    if (position === points.length) {
      const x = axis === "category" ? position : place(row[0]);
      positions.set(key, position);
      points.push({ x, label: axis === "time" ? timeLabel(x) : display(row[0]) });
    }
    for (const measure of measures) {
      const name = splits ? display(row[1]) : columns[measure].name;
      const values = series.get(name) ?? [];
      if (position in values)
        throw new Error(`${points[position].label} is in several rows. Group by the first column.`);
      values[position] = row[measure];
      series.set(name, values);
    }
  }
  if (series.size > MOST_SERIES || points.length > MOST_POINTS) {
    throw new Error(
      `A chart holds ${MOST_SERIES} series of ${MOST_POINTS} points; this has ${series.size} of ${points.length}. Group more coarsely.`,
    );
  }
  // By name, so that a series keeps its colour when the chart is refreshed.
  const ordered = splits ? [...series].sort(([a], [b]) => a.localeCompare(b)) : [...series];
  return {
    axis,
    points,
    series: ordered.map(([name, values]) => ({ name, values: points.map((_, index) => values[index] ?? null) })),
  };
}
