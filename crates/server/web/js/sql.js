// Names, tokens and parameters of SQL. Values never become part of its text.

/** @typedef {{ sql: string, params: string[] }} Statement */

const TOKEN = new RegExp(
  [
    /(?<comment>--.*|\/\*[^]*?(?:\*\/|$))/u,
    /(?<string>[eE]'(?:[^'\\]|\\[^]|'')*'?|'(?:[^']|'')*'?|\$(?<tag>\w*)\$[^]*?\$\k<tag>\$)/u,
    /(?<name>"(?:[^"]|"")*"?|`[^`]*`?)/u,
    /(?<parameter>\$\w+)/u,
    /(?<number>\d[\d.]*)/u,
    /(?<word>[\p{L}_][\p{L}\p{N}_.$]*)/u,
    /(?<space>\s+)|(?<sign>[^])/u,
  ]
    .map(({ source }) => source)
    .join("|"),
  "gu",
);

/** @param {string} name */
export const quote = (name) => `"${name.replaceAll('"', '""')}"`;

/** @param {string} sql */
export const tokens = (sql) =>
  [...sql.matchAll(TOKEN)].map(({ 0: text, groups = {} }) => ({
    text,
    kind: Object.keys(groups).find((kind) => groups[kind]),
  }));

/** Numbers the parameters that the SQL names, such as `$from`. @param {string} sql @param {Record<string, string>} values @returns {Statement} */
export function bind(sql, values) {
  /** @type {string[]} */
  const params = [];
  const parts = tokens(sql).map(({ text, kind }) => {
    if (kind !== "parameter") return text;
    if (!Object.hasOwn(values, text.slice(1)))
      throw new Error(`${text} has no value. The time range gives $from, $to and $unit.`);
    return `$${params.push(values[text.slice(1)])}`;
  });
  return { sql: parts.join(""), params };
}

/** Adds a limit to a query that has none, so that a careless one cannot fill the browser. @param {string} sql @param {number} rows */
export function limited(sql, rows) {
  const all = tokens(sql);
  let depth = 0;
  for (const { text } of all) {
    depth += Number(text === "(") - Number(text === ")");
    if (depth === 0 && /^(limit|fetch|explain|describe)$/i.test(text)) return sql;
  }
  const end = all.findLastIndex(({ text, kind }) => text !== ";" && kind !== "space" && kind !== "comment");
  return `${all
    .slice(0, end + 1)
    .map(({ text }) => text)
    .join("")}\nlimit ${rows}`;
}
