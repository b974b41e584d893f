// Scales, rules and labels.

import { svg } from "../dom.js";
import { timeTicks } from "../time.js";
import { compact } from "../values.js";

const CHARACTER_WIDTH = 6.6;
const [TOP, BOTTOM] = [8, 22];

/** Round numbers that enclose `low` and `high`. @param {number} low @param {number} high @param {number} parts @param {number} finest */
function roundTicks(low, high, parts, finest = 0) {
  const least = Math.max(finest, (high - low || 1) / parts);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const first = Math.floor(low / step);
  return Array.from({ length: Math.max(1, Math.ceil(high / step) - first) + 1 }, (_, index) => (first + index) * step);
}

/** @param {import("./series.js").Data} data @param {import("../time.js").Span} span @param {number} width @returns {[number, string][]} */
function xTicks({ axis, points }, span, width) {
  if (axis === "time") return timeTicks(span, width / 70);
  if (axis === "number") {
    const ticks = roundTicks(span.from, span.to, width / 110).filter((x) => x >= span.from && x <= span.to);
    return ticks.map((x) => [x, String(Number(x.toPrecision(12)))]);
  }
  const every = Math.ceil((points.length * 56) / width);
  const room = Math.floor((width * every) / points.length / CHARACTER_WIDTH) - 1;
  return points
    .filter(({ x }) => x % every === 0)
    .map(({ x, label }) => [x, label.length > room ? `${label.slice(0, room - 1)}…` : label]);
}

/**
 * @param {import("./series.js").Data} data @param {import("../time.js").Span} span The ends of the x axis.
 * @param {number[]} heights All that the y axis must reach. @param {number} width @param {number} height
 */
export function axes(data, span, heights, width, height) {
  const [least, most] = [Math.min, Math.max].map((pick) => heights.reduce((a, b) => pick(a, b), 0));
  const levels = roundTicks(least, most, Math.max(4, height / 45), heights.every(Number.isInteger) ? 1 : 0);
  const [low, high] = [levels[0], levels[levels.length - 1]];
  const left = 10 + CHARACTER_WIDTH * Math.max(...levels.map((level) => compact(level).length));
  const perUnit = (width - left) / (span.to - span.from);
  const x = (/** @type {number} */ value) => left + (value - span.from) * perUnit;
  const y = (/** @type {number} */ value) => TOP + ((high - value) / (high - low)) * (height - TOP - BOTTOM);
  const rules = levels.flatMap((level) => [
    svg("line", { class: "rule", x1: left, x2: width, y1: y(level), y2: y(level) }),
    svg("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, compact(level)),
  ]);
  const labels = xTicks(data, span, width - left).map(([value, label]) => {
    const middle = Math.min(x(value), width + 8 - (label.length * CHARACTER_WIDTH) / 2);
    return svg("text", { x: middle, y: height - 5, "text-anchor": "middle" }, label);
  });
  const valueAt = (/** @type {number} */ pixel) =>
    span.from + (Math.min(width, Math.max(left, pixel)) - left) / perUnit;
  return { x, y, valueAt, top: TOP, bottom: height - BOTTOM, elements: [...rules, ...labels] };
}
