// Logging in with a token, or through an OpenID Connect provider (authorization code with PKCE).

import { call, identity, keepToken } from "../api.js";
import { h } from "../dom.js";
import { failure, replace } from "../widgets.js";

const PENDING = "shardmill-login";

/** @param {Uint8Array} bytes */
const base64url = (bytes) =>
  btoa(String.fromCharCode(...bytes))
    .replaceAll("+", "-")
    .replaceAll("/", "_")
    .replaceAll("=", "");
const secret = () => base64url(crypto.getRandomValues(new Uint8Array(32)));
const returnAddress = () => location.origin + location.pathname;

/** @param {import("../api.js").Provider} provider */
async function leaveFor({ authorization_endpoint, client_id, scope }) {
  if (!isSecureContext) throw new Error("Single sign-on needs this page to be served over HTTPS.");
  const [state, verifier] = [secret(), secret()];
  sessionStorage.setItem(PENDING, JSON.stringify({ state, verifier, hash: location.hash }));
  const code_challenge = base64url(
    new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier))),
  );
  const url = new URL(authorization_endpoint);
  const request = {
    response_type: "code",
    client_id,
    scope,
    state,
    redirect_uri: returnAddress(),
    code_challenge,
    code_challenge_method: "S256",
  };
  for (const [name, value] of Object.entries(request)) url.searchParams.set(name, value);
  location.assign(url);
}

/** Completes a login if the provider has just sent the browser back, and returns to the view that was asked for. */
export async function finishLogin() {
  const answer = new URLSearchParams(location.search);
  if (!answer.has("state")) return;
  const pending = JSON.parse(sessionStorage.getItem(PENDING) ?? "{}");
  sessionStorage.removeItem(PENDING);
  history.replaceState(null, "", returnAddress() + (pending.hash ?? ""));
  if (answer.get("state") !== pending.state) throw new Error("This login was not started in this tab. Try again.");
  if (answer.has("error"))
    throw new Error(`The provider refused the login: ${answer.get("error_description") ?? answer.get("error")}`);
  const body = { code: answer.get("code"), code_verifier: pending.verifier, redirect_uri: returnAddress() };
  keepToken((await call("login", { body })).token);
  if (!(await identity()).name)
    throw new Error("The server does not accept the provider's token. Ask for your group to be added to a team.");
}

/** @param {import("../api.js").Provider | null} provider @param {unknown} earlierError */
export function loginForm(provider, earlierError) {
  const problem = h("div", { class: "bar" }, Boolean(earlierError) && failure(earlierError));
  const complain = (/** @type {unknown} */ error) => replace(problem, failure(error));
  const token = h("input", {
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "current-password",
    pattern: "\\s*[!-~]+\\s*",
  });
  const logIn = async () => {
    keepToken(token.value.trim());
    if ((await identity()).name) return location.reload();
    keepToken();
    throw new Error("The server does not know this token. It may have been revoked.");
  };
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    logIn().catch(complain);
  };
  return h(
    "form",
    { class: "card stack login", onsubmit },
    h("img", { src: "assets/icon.svg", width: 36, height: 36, alt: "" }),
    h("h1", {}, "Log in to Shardmill"),
    provider &&
      h(
        "button",
        { class: "primary", type: "button", onclick: () => leaveFor(provider).catch(complain) },
        "Continue with single sign-on",
      ),
    h("label", {}, "Token", token),
    h("button", { class: !provider && "primary" }, "Log in"),
    problem,
  );
}
