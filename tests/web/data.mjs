// Generated inputs.

const WEEK_START = Date.UTC(2026, 2, 1);
const PAGES = [
  "/",
  "/search",
  "/products/kettle",
  "/cart",
  "/products/teapot",
  "/checkout",
  "/help/returns",
  "/products/grinder",
  "/account",
];

/** A week of a shop's requests, with a daily rhythm and one outage. */
export function visits() {
  let state = 1;
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
  const popular = (values) => values[Math.floor(values.length * random() ** 2.2)];
  const rows = [];
  for (let hours = 0; hours < 168;) {
    const outage = hours > 110 && hours < 114;
    rows.push({
      time: new Date(WEEK_START + Math.floor(hours * 3600) * 1000).toISOString(),
      url: popular(PAGES),
      status: outage && random() < 0.6 ? 503 : random() < 0.86 ? 200 : popular([304, 302, 404]),
      country: random() < 0.02 ? null : popular(["Germany", "Japan", "Brazil", "Canada", "India", "France", "Kenya"]),
      device: popular(["phone", "desktop", "tablet"]),
      bytes: Math.floor(900 + 40_000 * random() ** 3),
      client: `192.0.2.${Math.floor(random() * 250)}`,
    });
    const perHour = (130 + hours / 2) * (1.25 - Math.cos(((hours - 3) / 12) * Math.PI)) * (outage ? 1.7 : 1);
    hours -= Math.log(random()) / perHour;
  }
  return rows;
}

export const MARKUP = `<img src=x onerror="document.title='ran'">`;
export const ODD_COLUMN = `<b>"it's" $1</b>`;

/** Text that must stay text, and integers that a double cannot tell apart. */
export const ODD_LINES = [
  ["9007199254740993", MARKUP],
  ["9007199254740992", "' or 1=1 --"],
  ["9007199254740993", "=1+1"],
  ["-5", "@SUM(A1)"],
  ["-5", "=1+1"],
].map(
  ([id, value], row) =>
    `{"id":${id},${JSON.stringify(ODD_COLUMN)}:${JSON.stringify(value)},"tags":["all","t${row % 2}"],"day":"2026-03-0${row + 1}","ok":${row < 2},"sizes":[${row},9],"price":${row}.10,"at":"2026-03-01T00:00:0${row}.5Z"}`,
);
