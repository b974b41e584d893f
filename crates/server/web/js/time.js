// Time ranges and the steps that divide them. All times are UTC.

/** @typedef {{ from: number, to: number }} Span Milliseconds since 1970; `to` is not included. */

const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
/** @type {Record<string, number>} */
const UNITS = { s: SECOND, m: MINUTE, h: HOUR, d: DAY };
const STEPS = "1s 2s 5s 10s 15s 30s 1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 2d 7d 14d 30d 91d 182d 365d".split(" ");

/** Reads `15m` or `7d`; anything else gives NaN. @param {string} written */
export const duration = (written) => (/^\d+[smhd]$/.test(written) ? parseInt(written) * UNITS[written.slice(-1)] : NaN);

/** @param {number} time */
export const iso = (time) => new Date(time).toISOString().replace(".000Z", "Z");

/** A time without an offset is UTC, as in SQL. @param {string} written */
export const parseTime = (written) =>
  Date.parse(/:\d\d(\.\d+)?$/.test(written) && !/[+-]\d\d:\d\d$/.test(written) ? `${written}Z` : written);

/** @param {Span} span */
export const writeRange = ({ from, to }) => `${iso(from)}..${iso(to)}`;

/** Reads `all`, a duration up to now, or `FROM..TO`. @param {string} range @returns {Span | undefined} */
export function readRange(range) {
  if (range === "all") return undefined;
  const now = Date.now();
  const [from, to] = duration(range) ? [now - duration(range), now] : range.split("..").map(parseTime);
  if (!(from < to))
    throw new Error(
      `"${range}" is no time range; write all, 24h, or a start and a later end, as in 2026-03-01..2026-03-08`,
    );
  return { from, to };
}

/** The shortest round step that divides a span into at most so many parts. @param {Span} span @param {number} parts */
export function stepFor({ from, to }, parts) {
  const least = (to - from) / parts;
  return STEPS.find((step) => duration(step) >= least) ?? `${Math.ceil(least / DAY / 365) * 365}d`;
}

/** The parameters that a time range gives to SQL. @param {string} range */
export function rangeParameters(range) {
  const span = readRange(range);
  // SQL compares times in nanoseconds, which reach no further.
  if (!span) return { from: "1678-01-01T00:00:00Z", to: "2262-01-01T00:00:00Z", unit: "day" };
  const units = Object.entries({ second: SECOND, minute: MINUTE, hour: HOUR, day: DAY });
  const unit = units.find(([, length]) => (span.to - span.from) / length <= 400)?.[0] ?? "month";
  return { from: iso(span.from), to: iso(span.to), unit };
}

/** @param {Intl.DateTimeFormatOptions} options */
const format = (options) => new Intl.DateTimeFormat("en", { timeZone: "UTC", hourCycle: "h23", ...options }).format;
const [monthLabel, dayLabel] = [
  format({ month: "short", year: "numeric" }),
  format({ month: "short", day: "numeric" }),
];

/** @param {number} time */
export const timeLabel = (time) =>
  iso(time)
    .replace("T", " ")
    .replace(/(:00)?Z/, "");

/** Round times in a span, with their labels. @param {Span} span @param {number} most @returns {[number, string][]} */
export function timeTicks(span, most) {
  const step = duration(stepFor(span, most));
  /** @type {[number, string][]} */
  const ticks = [];
  if (step >= 30 * DAY) {
    const [year, months] = [new Date(span.from).getUTCFullYear(), Math.round(step / DAY / 30.4)];
    for (let month = 0, time; (time = new Date(0).setUTCFullYear(year, month)) <= span.to; month += months) {
      if (time >= span.from) ticks.push([time, monthLabel(time)]);
    }
    return ticks;
  }
  for (let time = Math.ceil(span.from / step) * step; time <= span.to; time += step) {
    ticks.push([time, time % DAY ? iso(time).slice(11, step < MINUTE ? 19 : 16) : dayLabel(time)]);
  }
  return ticks;
}

/** @param {number} seconds */
export function roughly(seconds) {
  const [unit, length] = Object.entries({ d: 86400, h: 3600, min: 60 }).find(([, each]) => seconds >= each) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / length))} ${unit}`;
}

/** @param {string} time */
export const ago = (time) => `${roughly((Date.now() - Date.parse(time)) / SECOND)} ago`;
