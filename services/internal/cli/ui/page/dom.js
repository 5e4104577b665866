// @ts-check
// Builds and updates elements. Every string becomes a text node or an attribute's value, never markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/**
 * Creates an HTML element. Children that are false, null, undefined or empty are left out.
 * @param {string} name A tag with its classes, such as "p.note.bad".
 * @param {...(Child | Child[])} children
 */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  element.append(...toNodes(children.flat()));
  return element;
}

/**
 * Creates an SVG element.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  element.append(...toNodes(children));
  return setAttributes(element, attributes);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 */
export function setAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/** @param {Child[]} children */
function toNodes(children) {
  return children.flatMap((child) => (!child ? [] : typeof child === "string" ? new Text(escapeInvisible(child)) : child));
}

/**
 * Replaces control characters and bidirectional controls with \u escapes. Such characters are invisible, or
 * reverse the text around them.
 * @param {string} text
 */
function escapeInvisible(text) {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/** @param {string} id */
export function inputById(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * Makes these the children of parent. It changes only the nodes that differ, so that the user's selection, focus
 * and scroll position survive each update.
 * @param {Node} parent
 * @param {...(Child | Child[])} children
 */
export function render(parent, ...children) {
  patch(parent, toNodes(children.flat()));
}

/**
 * Changes the children of parent until they equal wanted. It compares the children by index.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((want, i) => {
    const have = present[i];
    if (!have) parent.appendChild(want);
    else if (have.nodeName !== want.nodeName) have.replaceWith(want);
    else if (have instanceof Element && want instanceof Element) {
      for (const name of have.getAttributeNames()) if (!want.hasAttribute(name)) have.removeAttribute(name);
      for (const { name, value } of want.attributes) if (have.getAttribute(name) !== value) have.setAttribute(name, value);
      patch(have, [...want.childNodes]);
    } else if (have.nodeValue !== want.nodeValue) have.nodeValue = want.nodeValue;
  });
}

/**
 * Handles clicks on all elements, present and future, that have the attribute data-NAME.
 * @param {string} name
 * @param {(value: string) => void} handle
 */
export function onClick(name, handle) {
  document.addEventListener("click", ({ target }) => {
    const value = target instanceof Element ? target.closest(`[data-${name}]`)?.getAttribute(`data-${name}`) : null;
    if (typeof value === "string") handle(value);
  });
}

/**
 * @param {string} label
 * @param {Attributes} attributes
 */
export function button(label, attributes) {
  return setAttributes(h("button.link", label), attributes);
}
