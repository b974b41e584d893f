// Tables of query results, and of things such as datasets and jobs.

import { h } from "./dom.js";
import { counted, display, isNumeric } from "./values.js";
import { empty } from "./widgets.js";

const PAGE_ROWS = 200;
const CELL_CHARACTERS = 300;

/** @typedef {import("./values.js").Column} Column */

/** A row that opens to show its values in full. @param {Column[]} columns @param {unknown[]} values */
function resultRow(columns, values) {
  const cells = columns.map((column, index) => {
    const value = values[index];
    const classes = `${isNumeric(column) ? "right" : ""} ${value === null || value === "" ? "absent" : ""}`;
    return h("td", { class: classes }, display(value, column).slice(0, CELL_CHARACTERS).replace(/\r?\n/g, "↵"));
  });
  const row = h("tr", { tabindex: 0, "aria-expanded": "false" }, cells);
  const toggle = () => {
    const opens = row.ariaExpanded === "false";
    row.ariaExpanded = String(opens);
    if (!opens) return row.nextElementSibling?.remove();
    const fields = columns.flatMap((column, index) => [
      h("dt", {}, column.name),
      h("dd", {}, display(values[index], column)),
    ]);
    row.after(h("tr", {}, h("td", { colspan: columns.length }, h("dl", { class: "fields" }, fields))));
  };
  row.addEventListener("click", () => getSelection()?.type !== "Range" && toggle());
  row.addEventListener("keydown", (event) => event.key === "Enter" && toggle());
  return row;
}

/** @param {import("./values.js").Result} result @param {{ by?: string, descending: boolean, choose: (name: string) => void }} [sort] */
export function resultTable({ columns, rows }, sort) {
  if (!rows.length) return empty("No rows");
  const heads = columns.map((column) => {
    const order = sort?.by === column.name && (sort.descending ? "descending" : "ascending");
    const label = sort ? h("button", { onclick: () => sort.choose(column.name) }, column.name) : column.name;
    return h("th", { class: isNumeric(column) && "right", title: column.type, "aria-sort": order }, label);
  });
  const [body, more] = [h("tbody"), h("button", { onclick: () => showMore() })];
  const footer = h("div", { class: "more" }, more);
  let shown = 0;
  function showMore() {
    body.append(...rows.slice(shown, (shown += PAGE_ROWS)).map((values) => resultRow(columns, values)));
    footer.hidden = shown >= rows.length;
    more.textContent = `Show more of ${counted(rows.length, "row")}`;
  }
  showMore();
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, heads)), body), footer);
}

/**
 * @template T
 * @param {T[]} items
 * @param {[title: string, cell: (item: T) => import("./dom.js").Child | import("./dom.js").Child[], align?: "right"][]} columns
 */
export function listing(items, columns) {
  const head = h(
    "tr",
    {},
    columns.map(([title, , align]) => h("th", { class: align }, title)),
  );
  const rows = items.map((item) =>
    h(
      "tr",
      {},
      columns.map(([, cell, align]) => h("td", { class: align }, cell(item))),
    ),
  );
  return h("div", { class: "scroll" }, h("table", { class: "listing" }, h("thead", {}, head), h("tbody", {}, rows)));
}
