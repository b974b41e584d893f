// A field for SQL that colours it.

import { h } from "../dom.js";
import { tokens } from "../sql.js";

const KEYWORDS = new Set(
  `all analyze and as asc between by case cast cross desc distinct else end except exists explain false filter from full
  group having ilike in inner intersect interval is join left like limit not null nulls offset on or order outer over
  partition right select then true union using values when where with`.split(/\s+/),
);

/** @param {() => void} run @param {(sql: string) => void} edited */
export function codeField(run, edited) {
  const copy = h("pre", { "aria-hidden": "true" });
  const field = h("textarea", {
    "aria-label": "SQL",
    spellcheck: "false",
    autocapitalize: "off",
    placeholder: "select …",
  });
  const paint = () => {
    const spans = tokens(field.value).map(({ text, kind }) =>
      h("span", { class: KEYWORDS.has(text.toLowerCase()) ? "keyword" : kind }, text),
    );
    copy.replaceChildren(h("span", {}, spans, "\n"));
  };
  const onEdit = () => {
    paint();
    edited(field.value);
  };
  field.addEventListener("input", onEdit);
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    run();
  });
  return {
    element: h("div", { class: "editor" }, copy, field),
    read: () => field.value,
    /** @param {string} sql */
    write(sql) {
      if (field.value !== sql) field.value = sql;
      paint();
    },
    /** @param {string} text */
    insert(text) {
      field.setRangeText(text, field.selectionStart, field.selectionEnd, "end");
      field.focus();
      onEdit();
    },
  };
}
