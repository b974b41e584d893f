// The commonest values of some columns, each of which can be chosen or excluded.

import { query } from "../api.js";
import { h, withShare } from "../dom.js";
import { change, changed } from "../route.js";
import { isList } from "../selection.js";
import { quote } from "../sql.js";
import { display, grouped, text, toNumber } from "../values.js";
import { fill, replace, select, signButton } from "../widgets.js";

/** @typedef {import("../selection.js").Selection} Selection */

const [FEW_VALUES, MANY_VALUES, SUGGESTED_FACETS, SAMPLED_ROWS, SAMPLED_COLUMNS] = [5, 50, 4, 300, 40];

/** The columns whose values repeat most in the first rows. @param {import("../api.js").Dataset} dataset @param {AbortSignal} signal */
async function suggest({ name, columns }, signal) {
  const names = columns
    .filter(({ type }) => /^(text|integer|boolean)$/.test(type))
    .slice(0, SAMPLED_COLUMNS)
    .map((column) => column.name);
  if (!names.length) return [];
  const { rows } = await query(
    { sql: `select ${names.map(quote).join()} from ${quote(name)} limit ${SAMPLED_ROWS}`, params: [] },
    signal,
  );
  const distinct = names.map((_, index) => new Set(rows.map((row) => text(row[index]))).size);
  const repeating = [...names.keys()].filter((index) => distinct[index] > 1 && distinct[index] < rows.length);
  return repeating
    .sort((a, b) => distinct[a] - distinct[b])
    .slice(0, SUGGESTED_FACETS)
    .map((index) => names[index]);
}

/** @param {Selection} selection @param {string} name @param {boolean} expanded @param {AbortSignal} signal */
async function values(selection, name, expanded, signal) {
  const [column, most] = [selection.column(name), expanded ? MANY_VALUES : FEW_VALUES];
  const write = (/** @type {string} */ source) => {
    const counts = isList(column)
      ? `v, count(*) from (select unnest(array_distinct(${quote(name)})) as v ${source}) where v is not null`
      : `${quote(name)}, count(*) ${source}`;
    return `select ${counts} group by 1 order by 2 desc, 1 limit ${most + 1}`;
  };
  const { rows } = await query(selection.statement(write, name), signal);
  const entries = rows.slice(0, most).map(([value, count]) => {
    const [written, label] = [value === null ? null : text(value), display(value, column)];
    const toggle = (/** @type {"is" | "not"} */ test) => () =>
      change({ filter: selection.toggled([name, test, written]) });
    const chosen = selection.has([name, "is", written]);
    const button = h(
      "button",
      { class: "share grow", title: label, "aria-pressed": String(chosen), onclick: toggle("is") },
      h("span", { class: `grow clip ${written ? "" : "absent"}` }, chosen && "✓ ", label),
      h("span", { class: "muted" }, grouped(count)),
    );
    return h(
      "li",
      {},
      withShare(button, toNumber(count) / toNumber(rows[0][1])),
      signButton("−", `Exclude ${name} ${label}`, toggle("not")),
    );
  });
  const more = h("a", { class: "muted", href: changed({ more: expanded ? "" : name }) }, expanded ? "Fewer" : "More");
  return [
    ...entries,
    (expanded || rows.length > most || !rows.length) &&
      h("li", { class: "share muted" }, rows.length ? more : "No values"),
  ];
}

export function facets() {
  const element = h("aside", { class: "card", "aria-label": "Facets" });
  /** Lists outlive an update, so that they do not flicker. @type {Map<string, HTMLElement>} */
  const lists = new Map();
  /** @type {string[] | undefined} */
  let suggested;

  /** @param {Selection} selection @param {URLSearchParams} params @param {AbortSignal} signal */
  async function update(selection, params, signal) {
    /** @type {string[]} */
    const names = params.has("facets")
      ? JSON.parse(params.get("facets") ?? "")
      : (suggested ??= await suggest(selection.dataset, signal));
    const show = (/** @type {string[]} */ shown) => change({ facets: JSON.stringify(shown) });
    const sections = names.map((name) => {
      const list = lists.get(name) ?? h("ul");
      lists.set(name, list);
      fill(list, signal, () => values(selection, name, params.get("more") === name, signal));
      const hide = signButton("×", `Hide facet ${name}`, () => show(names.filter((other) => other !== name)));
      return h(
        "section",
        { class: "facet", "aria-label": name },
        h("header", {}, h("h3", { class: "grow clip" }, name), hide),
        list,
      );
    });
    const others = selection.dataset.columns.filter(
      ({ name, type }) => !names.includes(name) && !/^(binary|json)/.test(type),
    );
    const add = select("Add a facet", [["", "Add a facet…"], ...others.map(({ name }) => [name])], "", (name) =>
      show([...names, name]),
    );
    add.className = "add-facet";
    replace(element, ...sections, add);
  }
  return { element, update };
}
