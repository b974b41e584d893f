// Builds elements. Strings become text nodes, and nothing here parses HTML, so stored text stays text.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {(Child | Child[])[]} children */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {(Child | Child[])[]} children
 */
export const h = (tag, attributes = {}, ...children) => dress(document.createElement(tag), attributes, children);

/**
 * @template {keyof SVGElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {(Child | Child[])[]} children
 */
export const svg = (tag, attributes = {}, ...children) =>
  dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * The content security policy forbids style attributes.
 * @template {HTMLElement} E @param {E} element @param {string} property @param {string} value
 */
export function styled(element, property, value) {
  element.style.setProperty(property, value);
  return element;
}

/** Shows a bar behind an element. @template {HTMLElement} E @param {E} element @param {number} fraction */
export const withShare = (element, fraction) => styled(element, "--share", `${Math.max(0, fraction || 0) * 100}%`);
