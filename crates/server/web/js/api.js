// The server's HTTP interface.

import { parseExactly } from "./values.js";

/**
 * @typedef {import("./values.js").Column & { text_index: boolean }} DatasetColumn
 * @typedef {{ name: string, version: number, updated: string, rows: number | null, key: string[], time: string | null, restricted: boolean, columns: DatasetColumn[] }} Dataset
 * @typedef {{ authorization_endpoint: string, client_id: string, scope: string }} Provider
 * @typedef {{ name: string | null, teams: string[], login: { required: boolean, oidc: Provider | null } }} Identity
 * @typedef {{ title: string, sql: string, chart: string, width: number }} Panel
 * @typedef {{ title: string, range: string, panels: Panel[] }} Dashboard
 * @typedef {{ team: string, name: string, revision: number, dashboard: Dashboard }} Saved
 * @typedef {{ method?: string, body?: unknown, signal?: AbortSignal }} Request
 */

const TOKEN = "shardmill-token";
const BUSY_RETRIES = 4;

/** Keeps the token for this tab only. @param {string} [token] */
export const keepToken = (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN));

/** @param {string} path @param {Request} request @returns {Promise<Response>} */
async function send(path, { method, body, signal }, attempt = 0) {
  const token = sessionStorage.getItem(TOKEN);
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const options = { method: method ?? (body ? "POST" : "GET"), headers, body: JSON.stringify(body), signal };
  const response = await fetch(`v1/${path}`, options).catch((cause) => {
    throw new Error("The server does not answer. Check that it is running, then try again.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 429 && attempt < BUSY_RETRIES) {
    await new Promise((wake) => setTimeout(wake, 2 ** attempt * (200 + Math.random() * 200)));
    return send(path, { method, body, signal }, attempt + 1);
  }
  if (response.status === 401 && token) dispatchEvent(new Event("logged-out"));
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `The server answered with status ${response.status}.`);
}

/** @param {string} path @param {Request} request @returns {Promise<any>} */
export const call = async (path, request = {}) => (await send(path, request)).json();

/** @param {import("./sql.js").Statement} statement @param {AbortSignal} signal @returns {Promise<import("./values.js").Result>} */
export async function query(statement, signal) {
  const start = performance.now();
  const json = await (await send("query", { body: statement, signal })).text();
  const milliseconds = Math.round(performance.now() - start);
  const { error, columns, types, rows, versions, notes = [] } = parseExactly(json);
  if (error) throw new Error(error);
  const typed = columns.map((/** @type {string} */ name, /** @type {number} */ index) => ({
    name,
    type: types[index],
  }));
  return { columns: typed, rows, versions, notes, milliseconds };
}

/** @param {import("./sql.js").Statement} statement @param {string} format @param {AbortSignal} signal */
export const queryFile = async (statement, format, signal) =>
  (await send("query", { body: { ...statement, format }, signal })).blob();

/** @returns {Promise<Identity>} */
export const identity = () => call("me");

/** @returns {Promise<Dataset[]>} */
export const datasets = async () => (await call("datasets")).datasets;

/** @returns {Promise<Saved[]>} */
export const dashboards = async () => (await call("dashboards")).dashboards;

/** @param {{ team: string, name: string }} place */
const dashboardPath = ({ team, name }) => `dashboards/${encodeURIComponent(team)}/${encodeURIComponent(name)}`;

/** @param {string} team @param {string} name @returns {Promise<Saved>} */
export const dashboard = (team, name) => call(dashboardPath({ team, name }));

/** Fails if the dashboard has changed since `revision`; 0 makes a new one. @param {Saved} saved @returns {Promise<Saved>} */
export const saveDashboard = (saved) =>
  call(`${dashboardPath(saved)}?revision=${saved.revision}`, { method: "PUT", body: saved.dashboard });

/** @param {Saved} saved */
export const deleteDashboard = (saved) =>
  send(`${dashboardPath(saved)}?revision=${saved.revision}`, { method: "DELETE" });
