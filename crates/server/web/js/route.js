// All state of a view is in the URL's fragment, as in `#/explore/visits?q=kettle`.

/** @typedef {Record<string, string | string[] | undefined>} Changes An empty value removes the parameter. */
/**
 * A view lives while its path stays, and is updated whenever the parameters change.
 * @typedef {{ element: HTMLElement, update?: (params: URLSearchParams, signal: AbortSignal) => unknown }} View
 */

export function currentRoute() {
  const url = new URL(`route:${location.hash.slice(1)}`);
  return { path: url.pathname.split("/").filter(Boolean).map(decodeURIComponent), params: url.searchParams };
}

/** @param {string[]} path @param {Changes} changes */
export function link(path, changes = {}, params = new URLSearchParams()) {
  for (const [name, values] of Object.entries(changes)) {
    params.delete(name);
    for (const value of [values].flat()) if (value) params.append(name, value);
  }
  return `#/${path.map(encodeURIComponent).join("/")}${params.size ? `?${params}` : ""}`;
}

export const reload = () => dispatchEvent(new HashChangeEvent("hashchange"));

/** @param {string} hash */
export function go(hash) {
  if (hash === location.hash) reload();
  else location.hash = hash;
}

/** @param {Changes} changes */
export function changed(changes) {
  const { path, params } = currentRoute();
  return link(path, changes, params);
}

/** @param {Changes} changes */
export const change = (changes) => go(changed(changes));
