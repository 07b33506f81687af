// Changes a part of the page into its newer self.

/** What the person or this script has set. */
const OWN_ATTRIBUTES = ["open", "aria-busy", "aria-disabled", "aria-pressed"];

/** @type {(html: string) => Document} */
export const parse = (html) => new DOMParser().parseFromString(html, "text/html");

/** A field or a choice never turns into another. @type {(node: Node) => string} */
function identity(node) {
  const name = node instanceof HTMLOptionElement ? node.value : node.name;
  return `${node.nodeName}#${node.id ?? ""}#${name ?? ""}`;
}

/**
 * Makes `node` like `fresh`. It keeps what the person has typed, opened, selected or been answered.
 * @param {Node} node
 * @param {Node} fresh
 */
export function morph(node, fresh) {
  if (node.isEqualNode(fresh) || node.nodeName === "OUTPUT") return;
  if (!(node instanceof Element)) return void (node.nodeValue = fresh.nodeValue);
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (fresh.hasAttribute(name)) node.setAttribute(name, fresh.getAttribute(name));
    else if (!OWN_ATTRIBUTES.includes(name)) node.removeAttribute(name);
  }
  const chosen = node.selectedOptions?.[0];
  const unused = [...node.childNodes];
  const wanted = [...fresh.childNodes].map((child) => {
    const position = unused.findIndex((old) => identity(old) === identity(child));
    if (position < 0) return child;
    const [old] = unused.splice(position, 1);
    morph(old, child);
    return old;
  });
  unused.forEach((old) => old.remove());
  // A choice that is no longer offered stays too, for the server to refuse.
  if (unused.includes(chosen)) wanted.push(chosen);
  wanted.forEach((child, position) => {
    if (node.childNodes[position] !== child) node.insertBefore(child, node.childNodes[position] ?? null);
  });
  if (chosen) chosen.selected = true;
}
