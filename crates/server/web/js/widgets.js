// Controls and states that several views share.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */

/** @param {string} title @param {Child[]} hint */
export const empty = (title, ...hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

/** @param {unknown} error */
export const failure = (error) =>
  h("pre", { class: "failure bad", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {string} text @param {"good" | "bad" | "warn" | ""} tone */
export const badge = (text, tone = "") => h("span", { class: `badge ${tone}` }, text);

/** @param {string} title @param {Child} body @param {Child[]} aside */
export const card = (title, body, ...aside) =>
  h("section", { class: "card" }, h("header", {}, h("h2", { class: "grow clip" }, title), aside), body);

/** @param {string} sign @param {string} label @param {() => unknown} onclick */
export const signButton = (sign, label, onclick) =>
  h("button", { class: "quiet", type: "button", title: label, "aria-label": label, onclick }, sign);

/** @param {string} label @param {string[][]} options Values and texts. @param {string} chosen @param {(value: string) => unknown} [choose] */
export function select(label, options, chosen, choose) {
  const choices = options.map(([value, text = value]) => h("option", { value, selected: value === chosen }, text));
  const element = h("select", { "aria-label": label }, choices);
  element.addEventListener("change", () => choose?.(element.value));
  return element;
}

/** Replaces an element's content, and keeps the keyboard on the control with the same name. @param {HTMLElement} slot @param {Child[]} content */
export function replace(slot, ...content) {
  const name = (/** @type {Element} */ control) => control.getAttribute("aria-label") ?? control.textContent;
  const focused = slot.contains(document.activeElement) && document.activeElement;
  slot.replaceChildren(...content.flatMap((child) => child || []));
  const twin = focused && [...slot.querySelectorAll(focused.localName)].find((each) => name(each) === name(focused));
  if (twin instanceof HTMLElement) twin.focus({ preventScroll: true });
}

/**
 * Shows that a slot is loading, then its content or its error. An answer that comes after `signal` is dropped.
 * @param {HTMLElement} slot @param {AbortSignal} signal @param {() => Promise<Child | Child[]>} load
 */
export async function fill(slot, signal, load) {
  slot.ariaBusy = "true";
  const content = await load().catch(failure);
  if (signal.aborted) return;
  replace(slot, ...[content].flat());
  slot.ariaBusy = "false";
}

/**
 * Runs `work` now and again after each pause, so that slow answers never pile up. A hidden tab rests.
 * @param {number} pause @param {AbortSignal} signal @param {() => Promise<unknown>} work
 */
export async function repeat(pause, signal, work) {
  await work();
  while (pause > 0 && !signal.aborted) {
    await new Promise((wake) => setTimeout(wake, pause));
    if (!signal.aborted && !document.hidden) await work();
  }
}

/** A dialog that stays open, with the error, until `submit` succeeds. @param {string} title @param {string} verb @param {Child[]} fields @param {() => unknown} submit */
export function ask(title, verb, fields, submit) {
  const problem = h("div", { class: "bar" });
  const confirm = h("button", { class: "primary" }, verb);
  const onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit();
      dialog.close();
    } catch (error) {
      problem.replaceChildren(failure(error));
    }
    confirm.disabled = false;
  };
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = h("div", { class: "bar" }, h("span", { class: "grow" }), cancel, confirm);
  const form = h("form", { class: "stack", onsubmit }, h("h2", {}, title), fields, problem, buttons);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title }, form);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}
