// Builds elements and brings the page up to date. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined | readonly unknown[]} Child */
/** @typedef {{[name: string]: string | number | boolean | undefined | ((event: any) => unknown)}} Attributes */

const SVG_TAGS = new Set(["svg", "path", "rect"]);

/** What an element holds besides its attributes. */
const PROPERTIES = [
  "checked",
  "indeterminate",
  "onchange",
  "onclick",
  "onpointerleave",
  "onpointermove",
  "onsubmit",
];

/** @param {readonly unknown[]} children @returns {Node[]} */
function nodes(children) {
  return children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}

/**
 * Makes an element from a name such as `td.number.faint`.
 * @param {string} name @param {Attributes} attributes @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(key)) Reflect.set(element, key, value);
    else if (value !== false && value !== undefined) {
      element.setAttribute(key, value === true ? "" : String(value));
    }
  }
  element.append(...nodes(children));
  return element;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/**
 * Makes `parent` hold `children`, changing as little as it can, so that focus, selections and
 * typed text outlast a refresh. An element with a `data-key` is never reused for another key.
 * @param {Element} parent @param {Child[]} children
 */
export function fill(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of Array.from(parent.children).filter((child) => keyOf(child) !== null)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  wanted.forEach((fresh, position) => {
    const here = parent.childNodes[position];
    const fits = here?.nodeName === fresh.nodeName && keyOf(here) === keyOf(fresh);
    const old = fits ? here : keyed.get(keyOf(fresh));
    if (old) patch(old, fresh);
    if (!fits) parent.insertBefore(old ?? fresh, here ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} old @param {Node} fresh */
function patch(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of PROPERTIES.filter((property) => property in fresh)) {
    Reflect.set(old, name, Reflect.get(fresh, name));
  }
  fill(old, Array.from(fresh.childNodes));
}

/** Asks for the page to be drawn again from what it knows. */
export const redraw = () => void dispatchEvent(new Event("redraw"));

/** Asks for the current view to be read from the server again. */
export const reload = () => void dispatchEvent(new Event("reload"));

/**
 * A form's `onsubmit`, which passes on its fields by name.
 * @param {(fields: Record<string, string>) => unknown} handle
 */
export const submitted = (handle) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const fields = new FormData(/** @type {HTMLFormElement} */ (event.target), event.submitter);
  handle(Object.fromEntries(Array.from(fields, ([name, value]) => [name, String(value)])));
};
