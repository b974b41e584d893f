// The rows that Explore has selected, as SQL.

import { bind, quote } from "./sql.js";
import { iso, readRange } from "./time.js";
import { isTime } from "./values.js";

/** @typedef {[column: string, test: "is" | "not", value: string | null]} Filter */

/** Values travel as text, so that they keep their digits. */
const CASTS = new Map(Object.entries({ boolean: "boolean", integer: "bigint", float: "double", date: "date" }));

/** @param {import("./values.js").Column} column */
export const isList = ({ type }) => type.endsWith("[]");

/** @param {string} written @returns {Filter} */
function readFilter(written) {
  const filter = JSON.parse(written);
  const [column, test, value] = Array.isArray(filter) ? filter : [];
  if (
    typeof column === "string" &&
    (test === "is" || test === "not") &&
    (value === null || typeof value === "string")
  ) {
    return [column, test, value];
  }
  throw new Error(`The link's filter ${written} is not [column, "is" or "not", value].`);
}

export class Selection {
  /** @param {import("./api.js").Dataset} dataset @param {URLSearchParams} params */
  constructor(dataset, params) {
    this.dataset = dataset;
    this.filters = params.getAll("filter").map(readFilter);
    this.search = params.get("q") ?? "";
    this.range = params.get("range") ?? "all";
    this.span = readRange(this.range);
    this.time = dataset.columns.find(({ name }) => name === dataset.time) ?? dataset.columns.find(isTime);
    const indexed = dataset.columns.filter((column) => column.text_index);
    this.searched = indexed.length ? indexed : dataset.columns.filter(({ type }) => type === "text");
  }

  /** @param {string} name */
  column(name) {
    const column = this.dataset.columns.find((each) => each.name === name);
    if (!column) throw new Error(`${this.dataset.name} has no column ${quote(name)}.`);
    return column;
  }

  /** The `filter` parameter with this filter removed if it is there, and else added in place of its opposite. @param {Filter} filter */
  toggled(filter) {
    const others = this.filters.filter(([column, , value]) => column !== filter[0] || value !== filter[2]);
    return [...others, ...(this.has(filter) ? [] : [filter])].map((each) => JSON.stringify(each));
  }

  /** @param {Filter} filter */
  has(filter) {
    return this.filters.some((each) => each.every((part, index) => part === filter[index]));
  }

  /**
   * @param {(source: string) => string} write Gets the statement's FROM and WHERE clauses.
   * @param {string} [facet] Its own chosen values are ignored, so that further ones can be chosen.
   */
  statement(write, facet) {
    /** @type {Record<string, string>} */
    const values = {};
    const parameter = (/** @type {string} */ value) => {
      const name = `p${Object.keys(values).length}`;
      values[name] = value;
      return `$${name}`;
    };
    const test = (/** @type {Filter} */ [name, , value]) => {
      if (value === null) return `${quote(name)} is null`;
      const column = this.column(name);
      const cast = CASTS.get(column.type.replace("[]", ""));
      const typed = cast ? `cast(${parameter(value)} as ${cast})` : parameter(value);
      return isList(column) ? `array_has(${quote(name)}, ${typed})` : `${quote(name)} = ${typed}`;
    };
    const conditions = [];
    for (const name of new Set(this.filters.map(([column]) => column))) {
      const having = (/** @type {string} */ kind) =>
        this.filters.filter((filter) => filter[0] === name && filter[1] === kind);
      if (name !== facet && having("is").length) conditions.push(having("is").map(test).join(" or "));
      // Excluding a value keeps the rows that have none.
      for (const filter of having("not"))
        conditions.push(`not (${test(filter)})${filter[2] === null ? "" : ` or ${quote(name)} is null`}`);
    }
    for (const word of this.search.match(/[\p{Alphabetic}\p{N}]+/gu) ?? []) {
      conditions.push(
        this.searched.map(({ name }) => `match(${quote(name)}, ${parameter(word)})`).join(" or ") || "false",
      );
    }
    if (this.time && this.span) {
      conditions.push(
        `${this.instant()} >= ${parameter(iso(this.span.from))} and ${this.instant()} < ${parameter(iso(this.span.to))}`,
      );
    }
    const where = conditions.length ? ` where ${conditions.map((condition) => `(${condition})`).join(" and ")}` : "";
    return bind(write(`from ${quote(this.dataset.name)}${where}`), values);
  }

  /** The time column as a timestamp. */
  instant() {
    const name = quote(this.time?.name ?? "");
    return this.time?.type === "date" ? `cast(${name} as timestamp)` : name;
  }
}
