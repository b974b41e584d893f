// The control that sets the `range` parameter.

import { h } from "./dom.js";
import { change } from "./route.js";
import { duration, iso, parseTime, readRange, writeRange } from "./time.js";
import { ask, select } from "./widgets.js";

const PRESETS = [
  ["all", "All time"],
  ["15m", "Last 15 minutes"],
  ["1h", "Last hour"],
  ["24h", "Last 24 hours"],
  ["7d", "Last 7 days"],
  ["30d", "Last 30 days"],
  ["365d", "Last year"],
];

/** @param {import("./time.js").Span} span */
export const zoomTo = (span) => change({ range: writeRange(span) });

/** @param {string} range */
function askForRange(range) {
  const [start, end] = range.includes("..") ? range.split("..").map(parseTime) : [];
  const [from, to] = [start || Date.now() - duration("1d"), end || Date.now()].map((time) =>
    h("input", { type: "datetime-local", step: 1, required: true, value: iso(time).slice(0, 19) }),
  );
  ask("Time range", "Apply", [h("label", {}, "From (UTC)", from), h("label", {}, "To (UTC)", to)], () => {
    const span = readRange(`${from.value}..${to.value}`);
    if (span) zoomTo(span);
  });
}

/** @param {string} range */
export function rangePicker(range) {
  const label = range
    .replaceAll("T", " ")
    .replaceAll(/(:00)?Z/g, "")
    .replace("..", " – ");
  const own = PRESETS.some(([preset]) => preset === range) ? [] : [[range, label]];
  const picker = select("Time range", [...own, ...PRESETS, ["", "Choose times…"]], range, (chosen) => {
    if (chosen) return change({ range: chosen });
    picker.value = range;
    askForRange(range);
  });
  picker.style.maxWidth = "100%";
  return picker;
}
