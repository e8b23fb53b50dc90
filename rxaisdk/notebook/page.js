// The page's end of page.py. Python renders and escapes everything; this patches it in place, so
// that open cards, scroll positions, the selection and the focus stay as the user left them.

const template = document.createElement("template");
const drawnOpen = new WeakMap(); // Whether Python last drew a card open. The user may differ.
const touched = new WeakSet(); // Cards that the user is reading, which never close by themselves.

/** A node of view/tree.py as DOM: the HTML of one element, or [tag, attributes, children]. */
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

const GONE = "The kernel has restarted or stopped. Run this cell again to go on.";
const WIDGET_TYPE = "application/vnd.jupyter.widget-view+json";

/** Call `onGone` when the kernel that made `model` is no more. Returns a function that unsubscribes. */
function watchKernel(model, onGone) {
  const kernel = jupyterManager(model)?.kernel;
  // The model that we are given hides its connection, but its layout has the same fate.
  const check = () => model.get("layout")?.comm_live === false && onGone();
  const onStatus = (_, status) => /restarting|terminating|dead/.test(status) && onGone();
  model.on("comm_live_update", onGone);
  kernel?.statusChanged?.connect(onStatus);
  kernel?.disposed?.connect(onGone);
  check();
  return () => {
    model.off("comm_live_update", onGone);
    kernel?.statusChanged?.disconnect(onStatus);
    kernel?.disposed?.disconnect(onGone);
  };
}

function jupyterManager(model) {
  try {
    return model.widget_manager;
  } catch {
    return undefined; // Other hosts may refuse to be asked.
  }
}

/** Whether `widget` is the one with `copyClass`, or a container that has it at any depth. */
async function holds(manager, widget, copyClass) {
  if (!widget) return false;
  if (widget.get("_copy_class") === copyClass) return true;
  const shown = (widget.get("outputs") ?? []).map((output) => widgetOf(manager, output));
  for (const inner of [...(widget.get("children") ?? []), ...shown]) {
    if (await holds(manager, await inner, copyClass)) return true;
  }
  return false;
}

async function widgetOf(manager, output) {
  const id = output.data?.[WIDGET_TYPE]?.model_id;
  return id && manager.has_model(id) ? manager.get_model(id) : null;
}

/**
 * Keep the plain copy in the notebook's cells up to date. The kernel cannot: a reloaded page has
 * forgotten its display ids, and a container displays no copy. Returns a function that stops it.
 */
function keepCopy(model) {
  const manager = jupyterManager(model);
  const notebook = manager?.context?.model;
  if (!notebook?.cells) return () => {};
  const copyClass = model.get("_copy_class");
  const listed = (outputs) => Array.from({ length: outputs?.length ?? 0 }, (_, n) => outputs.get(n));

  async function write() {
    for (const { outputs } of [...notebook.cells]) {
      for (const output of listed(outputs)) {
        const widget = await widgetOf(manager, output);
        if (!(await holds(manager, widget, copyClass))) continue;
        const html = model.get("_copy");
        const copy = { output_type: "display_data", data: { "text/html": html }, metadata: {} };
        const texts = listed(outputs).map(({ data }) => `${data["text/html"] ?? ""}`);
        // A model's text cannot pass for the class attribute, because its quotes are escaped.
        const index = texts.findIndex((text) => text.includes(`${copyClass}">`));
        const isContained = widget.get("_copy_class") !== copyClass;
        if (html && index >= 0 && texts[index] !== html) outputs.set(index, copy);
        else if (html && index < 0 && isContained) outputs.add(copy);
      }
    }
  }
  model.on("change:_copy", write);
  model.send({ action: "keep-copy" });
  write();
  return () => model.off("change:_copy", write);
}

/** Keep the notebook's shortcuts from firing inside `root`, except those that save and leave. */
function guardKeys(root) {
  root.dataset.lmSuppressShortcuts = "true";
  root.addEventListener("keydown", (event) => {
    event.stopPropagation();
    const { key, code, keyCode, ctrlKey, metaKey, shiftKey, target } = event;
    if (event.defaultPrevented || event.isComposing) return;
    if ((ctrlKey || metaKey) && !event.altKey && (key.toLowerCase() === "s" || keyCode === 83)) {
      const init = { key, code, keyCode, ctrlKey, metaKey, shiftKey };
      const again = new KeyboardEvent("keydown", { ...init, bubbles: true, cancelable: true, composed: true });
      if (!root.parentElement.dispatchEvent(again)) event.preventDefault();
    } else if (key === "Escape" && !(target.type === "search" && target.value)) {
      target.blur();
      root.closest(".jp-Cell")?.focus({ preventScroll: true });
    }
  });
}

/** Drop the second click of a double click, unless it repeats what the first did. */
function guardDoubleClicks(root) {
  let first = [];
  const guard = (event) => {
    const control = event.target.closest("button, summary, a");
    const isRepeat = control === first[0] && control?.textContent === first[1] && !control?.dataset.request;
    if (event.detail < 2) first = [control, control?.textContent];
    else if (control && !isRepeat) {
      event.preventDefault();
      event.stopPropagation();
    }
  };
  root.addEventListener("click", guard, true);
}

/**
 * Put `skeleton` into `el`, and keep each of its `data-slot` elements as Python draws it.
 * `start` gets the page's tools, and returns its hooks: `beforeFrame`, `onFrame`, `onButton` and,
 * if it has more to do when the kernel is gone than to disable its controls, `onGone`.
 */
function mount({ model, el }, skeleton, start) {
  const root = build(skeleton);
  root.classList.add("rxai", "rxai-widget", "tex2jax_ignore", "mathjax_ignore");
  const hidesCopy = document.createElement("style");
  hidesCopy.textContent = `.${model.get("_copy_class")} { display: none; }`;
  el.append(hidesCopy, root);

  const waiting = new Map();
  let isGone = false;
  const hooks = start({
    root,
    find: (selector) => root.querySelector(selector),
    /** Send a request. The promise gives the reason if it is refused. */
    async ask(request) {
      if (isGone) return GONE;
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
  guardKeys(root);
  guardDoubleClicks(root);
  root.addEventListener("click", (event) => {
    const button = event.target.closest("button[data-request]");
    if (button) hooks.onButton(JSON.parse(button.dataset.request), button);
  });

  const stopCopying = keepCopy(model);
  const stopWatching = watchKernel(model, () => {
    if (isGone) return;
    isGone = true;
    root.prepend(build(`<div class="rxai-gone" role="alert">${GONE}</div>`));
    for (const control of root.querySelectorAll("button, select, input")) control.disabled = true;
    for (const refuse of waiting.values()) refuse(GONE);
    waiting.clear();
    hooks.onGone?.();
  });
  return () => {
    stopCopying();
    stopWatching();
    model.off("change:_whole", onWhole);
    model.off("msg:custom", onMessage);
    hidesCopy.remove();
  };
}
