// Bars, lines and areas, with values under the pointer or the arrow keys, and zoom by dragging.

import { h, styled, svg } from "../dom.js";
import { grouped, toNumber } from "../values.js";
import { axes } from "./axes.js";

/** @typedef {import("../time.js").Span} Span */
/** @typedef {import("./series.js").Data} Data */
/** @typedef {ReturnType<typeof axes>} Frame */
/** @typedef {{ kind: string, height: number, step?: number, span?: Span, zoom?: (span: Span) => void }} Options */

const COLOURS = 8;
const LEAST_DRAG = 5;

/** @param {number} index */
const colour = (index) => `var(--series-${index % COLOURS})`;

/** @param {string} name @param {number} index @param {string} [value] */
const key = (name, index, value) =>
  h(
    "div",
    { class: "key" },
    styled(h("i"), "background", colour(index)),
    h("span", { class: "grow clip" }, name),
    value && h("b", {}, value),
  );

/** Where each value starts and ends. Bars stack, the negative ones downwards. @param {Data} data @param {boolean} stacks */
function extents({ points, series }, stacks) {
  const [above, below] = [points.map(() => 0), points.map(() => 0)];
  return series.map(({ values }) =>
    values.map(toNumber).map((value, index) => {
      if (!Number.isFinite(value)) return undefined;
      const pile = value < 0 ? below : above;
      return stacks ? [pile[index], (pile[index] += value)] : [0, value];
    }),
  );
}

/** @param {Data} data @param {(number[] | undefined)[]} ends @param {string} kind @param {Frame} frame @param {(index: number) => number[]} edges */
function marks({ points }, ends, kind, { x, y }, edges) {
  if (kind === "bar") {
    return ends.map((end, index) => {
      if (!end) return undefined;
      const [[left, right], [a, b]] = [edges(index).map(x), end.map(y)];
      const width = Math.min(96, Math.max(1, (right - left) * 0.82));
      return svg("rect", {
        x: (left + right - width) / 2,
        width,
        y: Math.min(a, b),
        height: a === b ? 0 : Math.max(1, Math.abs(a - b)),
        rx: 1.5,
        stroke: "none",
      });
    });
  }
  const corners = ends.flatMap((end, index) => (end ? [[x(points[index].x), y(end[1])]] : []));
  if (!corners.length) return [];
  const curve = `M${corners.join("L")}`;
  return [
    kind === "area" && svg("path", { d: `${curve}V${y(0)}H${corners[0][0]}Z`, opacity: 0.14, stroke: "none" }),
    svg("path", { class: "curve", d: curve }),
    ...(corners.length < 30 ? corners.map(([cx, cy]) => svg("circle", { cx, cy, r: 2.5 })) : []),
  ];
}

/** @param {Data} data @param {Options} options @param {number} width @param {HTMLElement} tip */
function draw(data, { kind, height, zoom, ...given }, width, tip) {
  const { axis, points, series } = data;
  const gaps = points
    .slice(1)
    .map(({ x }, index) => x - points[index].x)
    .filter(Boolean);
  const step = given.step ?? (gaps.length ? Math.min(...gaps) : axis === "time" ? 1000 : 1);
  // A bar of time covers the period that starts at its point; anything else is centred.
  const lead = axis === "time" && kind === "bar" ? 0 : step / 2;
  const edges = (/** @type {number} */ index) => [points[index].x - lead, points[index].x - lead + step];
  const span = given.span ?? { from: edges(0)[0], to: edges(points.length - 1)[1] };
  const ends = extents(data, kind === "bar");
  const frame = axes(
    data,
    span,
    ends.flat().flatMap((end) => end?.[1] ?? []),
    width,
    height,
  );
  const cursor = svg("rect", { class: "cursor", y: frame.top, height: frame.bottom - frame.top });
  const layers = ends.map((each, index) =>
    svg("g", { class: "marks", fill: colour(index), stroke: colour(index) }, marks(data, each, kind, frame, edges)),
  );
  const label = `Chart of ${series.map(({ name }) => name).join(", ")}. The arrow keys read its values.`;
  const picture = svg(
    "svg",
    { height, class: zoom && "zooms", tabindex: 0, role: "img", "aria-label": label },
    frame.elements,
    layers,
    cursor,
  );

  let current = -1;
  /** @type {number | undefined} */
  let dragStart;
  const shade = (/** @type {number[]} */ [a, b]) => {
    cursor.setAttribute("x", String(Math.min(a, b)));
    cursor.setAttribute("width", String(Math.abs(a - b)));
  };
  const point = (/** @type {number} */ index) => {
    current = Math.max(0, Math.min(points.length - 1, index));
    const [left, right] = edges(current).map(frame.x);
    const values = series.map(
      ({ name, values }, each) => values[current] !== null && key(name, each, grouped(values[current])),
    );
    tip.replaceChildren(h("div", {}, h("div", { class: "muted clip" }, points[current].label), values));
    [tip.style.left, tip.style.right] = left < width / 2 ? [`${right + 22}px`, ""] : ["", `${width - left + 22}px`];
    tip.hidden = false;
    shade([left, right]);
  };
  const rest = () => {
    [tip.hidden, dragStart] = [true, undefined];
    shade([0, 0]);
  };
  const zoomTo = (/** @type {number[]} */ times) =>
    zoom?.({ from: Math.floor(Math.min(...times) / 1000) * 1000, to: Math.ceil(Math.max(...times) / 1000) * 1000 });
  const pixel = (/** @type {PointerEvent} */ event) => event.clientX - picture.getBoundingClientRect().left;

  picture.addEventListener("pointerdown", (event) => {
    if (!zoom || event.button) return;
    dragStart = pixel(event);
    picture.setPointerCapture(event.pointerId);
  });
  picture.addEventListener("pointermove", (event) => {
    if (dragStart !== undefined) return shade([dragStart, pixel(event)]);
    const distances = points.map(({ x }) => Math.abs(x - lead + step / 2 - frame.valueAt(pixel(event))));
    point(distances.indexOf(Math.min(...distances)));
  });
  picture.addEventListener("pointerup", (event) => {
    const dragged = [dragStart ?? pixel(event), pixel(event)].map(frame.valueAt);
    if (Math.abs(frame.x(dragged[0]) - frame.x(dragged[1])) >= LEAST_DRAG) zoomTo(dragged);
    rest();
  });
  picture.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowLeft" || key === "ArrowRight") point(current + (key === "ArrowLeft" ? -1 : 1));
    if (key === "Enter" && current >= 0) zoomTo(edges(current));
  });
  for (const event of ["pointerleave", "pointercancel", "blur"]) picture.addEventListener(event, rest);
  return picture;
}

/** @param {Data} data At least one point. @param {Options} options */
export function plot(data, options) {
  const [holder, tip] = [
    styled(h("div"), "height", `${options.height}px`),
    h("div", { class: "tip", role: "status", hidden: true }),
  ];
  const resizing = new ResizeObserver(() => {
    if (!holder.isConnected) resizing.disconnect();
    else if (holder.clientWidth) holder.replaceChildren(draw(data, options, holder.clientWidth, tip));
  });
  resizing.observe(holder);
  const legend =
    data.series.length > 1 &&
    h(
      "div",
      { class: "bar legend" },
      data.series.map(({ name }, index) => key(name, index)),
    );
  return h("div", { class: "chart" }, holder, tip, legend);
}
