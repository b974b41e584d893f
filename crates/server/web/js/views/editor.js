// The SQL editor. `sql` in the URL is what was run, and `draft` is what has been typed since.

import { answer, provenance, showAnswer, usesRange } from "../answer.js";
import { datasets } from "../api.js";
import { KINDS } from "../chart/index.js";
import { h } from "../dom.js";
import { downloadMenu } from "../download.js";
import { rangePicker } from "../range-picker.js";
import { change, changed, currentRoute } from "../route.js";
import { bind, quote } from "../sql.js";
import { rangeParameters } from "../time.js";
import { counted } from "../values.js";
import { card, empty, fill, replace } from "../widgets.js";
import { codeField } from "./code.js";
import { savePanel } from "./saving.js";

/** @param {import("../api.js").Dataset[]} all @param {(text: string) => void} insert */
function schema(all, insert) {
  const entry = (/** @type {import("../values.js").Column} */ { name, type }) =>
    h(
      "li",
      {},
      h(
        "button",
        { class: "quiet", title: "Insert this name", onclick: () => insert(quote(name)) },
        h("span", { class: "grow clip" }, name),
        h("span", { class: "muted" }, type),
      ),
    );
  const folders = all.map(({ name, columns }, index) =>
    h("details", { open: index === 0 }, h("summary", { class: "clip" }, name), h("ul", {}, columns.map(entry))),
  );
  return h("aside", {}, card("Datasets", h("div", { class: "schema" }, folders)));
}

/** @returns {Promise<import("../route.js").View>} */
export async function editor() {
  const all = await datasets();
  /** Kept so that another kind of chart needs no query. @type {{ key: string, result: import("../values.js").Result } | undefined} */
  let last;
  const run = () => {
    last = undefined;
    change({ sql: code.read(), draft: "" });
  };
  const code = codeField(run, (draft) => history.replaceState(null, "", changed({ draft })));
  const starter = all.length ? `select * from ${quote(all[0].name)} limit 100` : "";
  const [range, output] = [h("span", { class: "bar" }), h("section", { class: "card", "aria-label": "Result" })];
  const cancel = h("button", { hidden: true, onclick: () => change({ sql: "", draft: code.read() }) }, "Cancel");
  const save = h("button", { onclick: () => savePanel(code.read(), currentRoute().params) }, "Save to dashboard");
  const hint = h("span", { class: "muted grow" }, "Use $from, $to and $unit to follow a time range.");
  const controls = h(
    "header",
    {},
    h("button", { class: "primary", onclick: run }, "Run", h("kbd", {}, "Ctrl ↵")),
    cancel,
    range,
    hint,
    save,
  );
  const input = h("section", { class: "card" }, code.element, controls);

  return {
    element: h("div", { class: "sided" }, schema(all, code.insert), h("div", { class: "stack" }, input, output)),
    async update(params, signal) {
      const [sql, kind, period] = [
        params.get("sql") ?? "",
        params.get("chart") ?? "table",
        params.get("range") ?? "all",
      ];
      code.write(params.get("draft") ?? (sql || starter));
      replace(range, usesRange(sql) && rangePicker(period));
      cancel.hidden = false;
      await fill(output, signal, async () => {
        if (!sql.trim()) return empty("Nothing has run yet", "Write a query and press Ctrl+Enter.");
        const key = `${period} ${sql}`;
        if (last?.key !== key) last = { key, result: await answer(sql, period, signal) };
        const tabs = KINDS.map((each) =>
          h("button", { "aria-pressed": String(each === kind), onclick: () => change({ chart: each }) }, each),
        );
        const summary = h(
          "span",
          { class: "muted grow right" },
          `${counted(last.result.rows.length, "row")} · ${provenance(last.result)}`,
        );
        const status = h("div", { class: "bar" });
        const download = downloadMenu("result", bind(sql, rangeParameters(period)), status, signal);
        return [
          h("header", {}, h("div", { class: "tabs" }, tabs), summary, download),
          status,
          ...showAnswer(last.result, sql, kind, 340),
        ];
      });
      if (!signal.aborted) cancel.hidden = true;
    },
  };
}
