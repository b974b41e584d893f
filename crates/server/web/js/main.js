// The frame of the page, and the view that the URL names.

import { identity, keepToken } from "./api.js";
import { h } from "./dom.js";
import { currentRoute, link } from "./route.js";
import { keepsDigits } from "./values.js";
import { activity } from "./views/activity.js";
import { dashboardsView } from "./views/dashboards.js";
import { datasetsView } from "./views/datasets.js";
import { editor } from "./views/editor.js";
import { explore } from "./views/explore.js";
import { finishLogin, loginForm } from "./views/login.js";
import { empty, failure, signButton } from "./widgets.js";

/** @typedef {import("./route.js").View} View */

/** @type {Map<string, [string, (path: string[]) => Promise<View>]>} */
const SECTIONS = new Map([
  ["datasets", ["Datasets", datasetsView]],
  ["explore", ["Explore", explore]],
  ["sql", ["SQL", editor]],
  ["dashboards", ["Dashboards", dashboardsView]],
  ["activity", ["Activity", activity]],
]);
const THEME = "shardmill-theme";

const main = h("main");
const links = [...SECTIONS].map(([section, [title]]) => h("a", { href: link([section]) }, title));
/** @type {{ path: string, view: View } | undefined} */
let shown;
let leaving = new AbortController();

async function navigate() {
  // Ends the last view's requests, which cancels its queries on the server.
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  try {
    const { path, params } = currentRoute();
    const [section = "datasets", ...rest] = path;
    const [title, open] = SECTIONS.get(section) ?? [
      "Not found",
      async () => /** @type {View} */ ({ element: empty("There is no such page") }),
    ];
    document.title = [...rest.slice(-1), title, "Shardmill"].join(" · ");
    for (const each of links) each.ariaCurrent = each.hash === link([section]) ? "page" : null;
    if (shown?.path !== link(path)) {
      main.ariaBusy = "true";
      const view = await open(rest);
      if (signal.aborted) return;
      // Read again, since a view may complete the path.
      shown = { path: link(currentRoute().path), view };
      main.replaceChildren(view.element);
    }
    main.ariaBusy = "false";
    await shown.view.update?.(params, signal);
  } catch (error) {
    if (signal.aborted) return;
    [shown, main.ariaBusy] = [undefined, "false"];
    main.replaceChildren(failure(error));
  }
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = dark ? "light" : "dark"));
}

function logOut() {
  keepToken();
  location.reload();
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || document.activeElement?.matches("input, textarea") || !(search instanceof HTMLElement))
    return;
  event.preventDefault();
  search.focus();
}

async function start() {
  if (!keepsDigits)
    throw new Error("This browser would round large numbers. Use Chrome 123, Firefox 135, Safari 18.4 or later.");
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
  const loginError = await finishLogin().catch((error) => error);
  const { name, login } = await identity();
  if (name === null) return document.body.replaceChildren(loginForm(login.oidc, loginError));

  const brand = h(
    "a",
    { class: "brand", href: link([]) },
    h("img", { src: "assets/icon.svg", width: 24, height: 24, alt: "" }),
    "Shardmill",
  );
  const account = login.required && [
    h("span", { class: "muted" }, name),
    h("button", { class: "quiet", onclick: logOut }, "Log out"),
  ];
  document.body.replaceChildren(
    h(
      "header",
      { class: "top" },
      brand,
      h("nav", {}, links),
      account,
      signButton("◐", "Switch between light and dark", switchTheme),
    ),
    main,
  );
  addEventListener("hashchange", navigate);
  addEventListener("keydown", shortcut);
  addEventListener("logged-out", logOut);
  await navigate();
}

start().catch((error) => document.body.replaceChildren(h("main", {}, failure(error))));
