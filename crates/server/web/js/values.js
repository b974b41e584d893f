// Cells and how they are written.

/** @typedef {{ name: string, type: string }} Column */
/** @typedef {{ columns: Column[], rows: unknown[][], versions: Record<string, number>, notes: string[], milliseconds: number }} Result */

const exact = /** @type {{ rawJSON?: (text: string) => unknown, isRawJSON: (value: unknown) => boolean }} */ (
  /** @type {unknown} */ (JSON)
);

export const keepsDigits = Boolean(exact.rawJSON);

/** A number that a double would alter, such as a 64-bit id, is kept as it was written. @param {string} json */
export const parseExactly = (json) =>
  JSON.parse(json, (_, value, /** @type {{ source: string } | undefined} */ context = undefined) =>
    typeof value === "number" && context && String(value) !== context.source ? exact.rawJSON?.(context.source) : value,
  );

/** @param {unknown} value */
export const isNumber = (value) => typeof value === "number" || exact.isRawJSON(value);

/** @param {unknown} value */
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/** For drawing only, since it rounds. NULL gives NaN. @param {unknown} value */
export const toNumber = (value) => Number(text(value));

/** @param {Column} column */
export const isNumeric = ({ type }) => /^(integer|float|decimal(\(.*\))?)$/.test(type);

/** @param {Column} column */
export const isTime = ({ type }) => /^(date|timestamp(\(9\))?)$/.test(type);

/** @param {unknown} value @param {Column} [column] */
export function display(value, column) {
  if (value === null) return "NULL";
  if (value === "") return "(empty)";
  return column && isTime(column) ? text(value).replace("T", " ").replace("Z", "") : text(value);
}

const GROUPED = new Intl.NumberFormat("en", {
  maximumFractionDigits: 2,
  maximumSignificantDigits: 3,
  roundingPriority: "morePrecision",
});
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });

/** Given text, the formatter keeps all digits. @param {unknown} value */
export const grouped = (value) =>
  isNumber(value) ? GROUPED.format(/** @type {`${number}`} */ (text(value))) : display(value);

/** @param {number} value */
export const compact = (value) => COMPACT.format(value);

/** @param {unknown} count @param {string} noun */
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}
