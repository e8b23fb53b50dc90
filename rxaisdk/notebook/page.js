// The page's end of host.py. Python renders and escapes everything; this patches it in place, so
// that open cards, scroll positions, the selection and the focus stay as the user left them.

const template = document.createElement("template");
const drawnOpen = new WeakMap(); // Whether Python last drew a card open. The user may differ.
const touched = new WeakSet(); // Cards that the user is reading, which never close by themselves.

/** A node of tree.py as DOM: the HTML of one element, or [tag, attributes, children]. */
function build(node) {
  if (typeof node === "string") {
    template.innerHTML = node;
    return template.content.firstElementChild;
  }
  const [tag, attributes, children] = node;
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  if (tag === "details") drawnOpen.set(element, element.open);
  for (const child of children) element.append(build(child));
  return element;
}

function setAttributes(element, attributes) {
  if (element.tagName === "DETAILS") {
    const isOpen = "open" in attributes;
    const hasChanged = isOpen !== (drawnOpen.get(element) ?? isOpen);
    if (hasChanged && (isOpen || !touched.has(element))) element.open = isOpen;
    drawnOpen.set(element, isOpen);
    return;
  }
  for (const name of element.getAttributeNames()) {
    if (!(name in attributes)) element.removeAttribute(name);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}

function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    const [before, after] = [old.data, fresh.data];
    let same = 0;
    while (same < before.length && before[same] === after[same]) same++;
    return old.replaceData(same, before.length - same, after.slice(same));
  }
  // A button never turns into another under the pointer or the focus.
  if (old.dataset?.request !== fresh.dataset?.request) return old.replaceWith(fresh);
  setAttributes(old, Object.fromEntries([...fresh.attributes].map((a) => [a.name, a.value])));
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, index) => (olds[index] ? morph(olds[index], child) : old.append(child)));
  for (const extra of olds.slice(freshes.length)) extra.remove();
}

function patch(element, change) {
  if (!change.changes) return morph(element, build(change));
  setAttributes(element, change.attributes);
  const children = [...element.children];
  for (const [index, inner] of Object.entries(change.changes)) {
    if (children[index]) patch(children[index], inner);
    else element.append(build(inner));
  }
  for (const extra of children.slice(change.length)) extra.remove();
}

/**
 * Put `skeleton` into `el`, and keep each of its `data-slot` elements as Python draws it.
 * `start` gets the page's tools, and returns its hooks: `beforeFrame`, `onFrame` and `onButton`.
 */
function mount({ model, el }, skeleton, start) {
  const root = build(skeleton);
  root.classList.add("rxai", "rxai-widget", "tex2jax_ignore", "mathjax_ignore");
  root.dataset.lmSuppressShortcuts = "true";
  const hidesCopy = document.createElement("style");
  hidesCopy.textContent = `.${model.get("_copy_class")} { display: none; }`;
  el.append(hidesCopy, root);

  const waiting = new Map();
  const hooks = start({
    root,
    find: (selector) => root.querySelector(selector),
    /** Send a request. The promise gives the reason if it is refused. */
    ask(request) {
      const ticket = `${Math.random()}`;
      model.send({ ...request, ticket });
      return new Promise((resolve) => waiting.set(ticket, resolve));
    },
  });

  let [version, newest] = [0, 0];
  function draw(frame) {
    hooks.beforeFrame(frame);
    for (const [name, change] of Object.entries(frame.slots)) {
      const slot = root.querySelector(`[data-slot=${name}]`);
      if (slot.firstChild) patch(slot.firstChild, change);
      else slot.append(build(change));
    }
    version = frame.version;
    hooks.onFrame(frame.facts);
  }
  function onWhole() {
    const whole = model.get("_whole");
    if (Number(/\d+/.exec(whole)) > version) draw(JSON.parse(whole)); // The version comes first.
    if (newest > version) model.send({ action: "sync" });
  }
  function onMessage({ json }) {
    const message = JSON.parse(json);
    if ("answers" in message) {
      waiting.get(message.answers)?.(message.refusal);
      return waiting.delete(message.answers);
    }
    if (message.version === version + 1) draw(message);
    else if (message.version > version && newest <= version) model.send({ action: "sync" });
    newest = message.version;
  }
  model.on("change:_whole", onWhole);
  model.on("msg:custom", onMessage);
  onWhole();
  model.send({ action: "sync" });

  for (const type of ["pointerdown", "keydown", "wheel"]) {
    const touch = ({ target }) => touched.add(target.closest("details") ?? root);
    root.addEventListener(type, touch, { passive: true });
  }
  root.addEventListener("keydown", (event) => event.stopPropagation()); // No notebook shortcuts.
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-request]");
    // The second click of a double click may have landed on something new.
    if (button && event.detail < 2) hooks.onButton(JSON.parse(button.dataset.request), button);
  });
  return () => {
    model.off("change:_whole", onWhole);
    model.off("msg:custom", onMessage);
    hidesCopy.remove();
  };
}
