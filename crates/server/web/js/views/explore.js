// One dataset's rows over time, narrowed by facets and words.

import { provenance } from "../answer.js";
import { datasets, query } from "../api.js";
import { plot } from "../chart/plot.js";
import { h } from "../dom.js";
import { downloadMenu } from "../download.js";
import { rangePicker, zoomTo } from "../range-picker.js";
import { change, changed, go, link } from "../route.js";
import { Selection } from "../selection.js";
import { quote } from "../sql.js";
import { resultTable } from "../table.js";
import { duration, parseTime, stepFor, timeLabel } from "../time.js";
import { counted, display, text } from "../values.js";
import { empty, fill, replace, select } from "../widgets.js";
import { noDatasets } from "./datasets.js";
import { facets } from "./facets.js";

const [BARS, FIRST_ROWS, MOST_ROWS] = [110, 100, 10_000];

/** @param {Selection} selection @param {AbortSignal} signal */
async function histogram(selection, signal) {
  const time = selection.time && selection.instant();
  const ends = time && !selection.span ? `, min(${time}), max(${time})` : "";
  const totals = await query(
    selection.statement((source) => `select count(*)${ends} ${source}`),
    signal,
  );
  const [count, first, last] = totals.rows[0];
  const title = h(
    "header",
    {},
    h("h2", { class: "total" }, counted(count, "row")),
    h("span", { class: "muted grow" }, provenance(totals)),
  );
  const span = selection.span ?? { from: parseTime(text(first)), to: parseTime(text(last)) + 1 };
  if (!time || !count || !(span.from < span.to)) return title;

  const fitting = stepFor(span, BARS);
  const written = selection.time?.type === "date" && duration(fitting) < duration("1d") ? "1d" : fitting;
  const step = duration(written);
  const bins = (/** @type {string} */ source) =>
    `select date_bin(interval '${step / 1000} seconds', ${time}), count(*) ${source} group by 1 order by 1`;
  const rows = (await query(selection.statement(bins), signal)).rows.filter(([start]) => start !== null);
  if (!rows.length) return title;
  const points = rows.map(([start]) => parseTime(text(start))).map((x) => ({ x, label: timeLabel(x) }));
  const series = [{ name: "rows", values: rows.map((row) => row[1]) }];
  const whole = { from: Math.floor(span.from / step) * step, to: Math.ceil(span.to / step) * step };
  title.append(h("span", { class: "muted" }, `${written} per bar · UTC · drag to zoom`));
  return [title, plot({ axis: "time", points, series }, { kind: "bar", height: 160, step, span: whole, zoom: zoomTo })];
}

/** @param {Selection} selection @param {URLSearchParams} params @param {AbortSignal} signal */
async function matchingRows(selection, params, signal) {
  const by = params.get("sort") ?? selection.time?.name;
  const descending = params.get("order") !== "asc";
  const limit = Math.min(MOST_ROWS, Math.max(1, parseInt(params.get("rows") ?? "") || FIRST_ROWS));
  const order = by ? ` order by ${quote(by)} ${descending ? "desc" : "asc"} nulls last` : "";
  const time = selection.time?.name;
  const columns = time && selection.dataset.columns.length > 1 ? `${quote(time)}, * except (${quote(time)})` : "*";
  const rows = (tail = "") => selection.statement((source) => `select ${columns} ${source}${order}${tail}`);
  const result = await query(rows(` limit ${limit}`), signal);
  if (!result.rows.length) {
    return empty(
      "No rows match",
      h("a", { href: changed({ filter: [], q: "", range: "" }) }, "Clear the filters, words and time range"),
    );
  }
  const choose = (/** @type {string} */ name) => change({ sort: name, order: name === by && descending ? "asc" : "" });
  const more =
    result.rows.length === limit &&
    limit < MOST_ROWS &&
    h("a", { class: "button", href: changed({ rows: String(limit * 5) }) }, "Load more");
  const status = h("div", { class: "bar" });
  const title = h("h2", { class: "grow" }, "Rows ", h("span", { class: "muted" }, more && `first ${limit}`));
  return [
    h("header", {}, title, more, downloadMenu(selection.dataset.name, rows(), status, signal)),
    status,
    resultTable(result, { by, descending, choose }),
  ];
}

/** @param {Selection} selection */
const chips = (selection) =>
  selection.filters.map((filter) => {
    const [column, test, value] = filter;
    const attributes = {
      class: `chip ${test === "is" ? "good" : "bad"}`,
      title: "Remove this filter",
      onclick: () => change({ filter: selection.toggled(filter) }),
    };
    return h(
      "button",
      attributes,
      h("span", { class: "clip" }, `${column} ${test === "is" ? "=" : "≠"} ${display(value)}`),
      "×",
    );
  });

/** @param {string[]} path @returns {Promise<import("../route.js").View>} */
export async function explore([name]) {
  const all = await datasets();
  const dataset = name ? all.find((each) => each.name === name) : all[0];
  if (!dataset)
    return {
      element: name
        ? empty(`There is no dataset ${name}`, "It was dropped, or your teams may not read it.")
        : noDatasets(),
    };
  if (!name) history.replaceState(null, "", link(["explore", dataset.name]));

  const picker = select(
    "Dataset",
    all.map((each) => [each.name]),
    dataset.name,
    (chosen) => go(link(["explore", chosen])),
  );
  const search = h("input", { class: "grow", type: "search", "aria-label": "Search", "aria-keyshortcuts": "/" });
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    change({ q: search.value.trim() });
  };
  const [range, filters, side] = [h("span", { class: "bar" }), h("div", { class: "bar" }), facets()];
  const [overTime, rows] = [h("section", { class: "card" }), h("section", { class: "card" })];
  const controls = h(
    "form",
    { class: "bar", onsubmit },
    picker,
    search,
    range,
    h("button", { class: "primary" }, "Search"),
  );
  return {
    element: h(
      "div",
      { class: "stack" },
      controls,
      filters,
      h("div", { class: "sided" }, side.element, h("div", { class: "stack" }, overTime, rows)),
    ),
    update(params, signal) {
      const selection = new Selection(dataset, params);
      search.value = selection.search;
      search.disabled = !selection.searched.length;
      search.placeholder = search.disabled
        ? "No text to search"
        : `Search for words in ${selection.searched.map((column) => column.name).join(", ")}`;
      replace(range, selection.time && rangePicker(selection.range));
      replace(filters, ...chips(selection));
      fill(overTime, signal, () => histogram(selection, signal));
      fill(rows, signal, () => matchingRows(selection, params, signal));
      return side.update(selection, params, signal);
    },
  };
}
