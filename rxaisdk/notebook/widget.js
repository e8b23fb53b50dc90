// The controls of ChatWidget. It follows page.js in one module.

const SKELETON = `<div class="rxai-chat">
  <div class="rxai-log" role="log" aria-label="Transcript" tabindex="0">
    <div><div data-slot="messages"></div><div data-slot="status"></div></div>
  </div>
  <div class="rxai-newest"><button type="button" class="rxai-primary" hidden>↓ Newest</button></div>
  <div class="rxai-tray"><div data-slot="queue"></div><div class="rxai-outbox"></div></div>
  <div class="rxai-notice" role="status"></div>
  <div class="rxai-row rxai-files"></div>
  <div class="rxai-composer">
    <textarea rows="1" placeholder="Message" aria-label="Message"></textarea>
    <div class="rxai-row">
      <button type="button" name="send" class="rxai-primary">Send</button>
      <button type="button" name="cancel" hidden>Cancel</button>
      <button type="button" name="stop">Stop</button>
      <button type="button" name="attach">Attach</button>
    </div>
    <input type="file" multiple hidden>
  </div>
</div>`;
const MOST_MEGABYTES = 32;
const DOUBLE_PRESS = 500; // In milliseconds.
const PIECE = 2 ** 21; // Jupyter's server drops the connection at a message of 10 MB.

/** Keep `log` at its end, unless the user has scrolled up or is selecting. `jump` goes back there. */
function follower(log, jump) {
  let isFollowing = true;
  let isPressed = false;
  let top = 0;
  const isAtEnd = () => log.scrollHeight - log.scrollTop - log.clientHeight < 4;
  const isSelecting = () => !getSelection().isCollapsed && log.contains(getSelection().anchorNode);
  const look = () => {
    if (!log.clientHeight) return; // The notebook hides cells that are out of view.
    if (isAtEnd()) isFollowing ||= log.scrollTop > top || !isSelecting();
    else if (log.scrollTop < top) isFollowing = false;
    top = log.scrollTop;
    jump.hidden = isFollowing || isAtEnd();
  };
  const follow = (force = false) => {
    isFollowing ||= force;
    if (isFollowing && !isPressed) log.scrollTop = log.scrollHeight;
    top = log.scrollTop;
    jump.hidden = isFollowing || isAtEnd();
  };
  log.addEventListener("scroll", look);
  const resizes = new ResizeObserver(() => follow());
  resizes.observe(log);
  // A card that the user opens must not scroll away from under the pointer.
  log.addEventListener("click", ({ target }) => target.closest("summary") && (isFollowing = false));
  log.addEventListener("toggle", look, true);
  log.addEventListener("load", () => follow(), true);
  log.addEventListener("pointerdown", ({ button }) => {
    if (button) return; // A context menu swallows the release.
    isPressed = true;
    const pressed = new AbortController();
    const release = () => {
      pressed.abort();
      isPressed = false;
      if (isSelecting()) isFollowing = false;
      jump.hidden = isFollowing || isAtEnd();
    };
    for (const type of ["pointerup", "pointercancel"]) {
      window.addEventListener(type, release, { capture: true, signal: pressed.signal });
    }
  });
  log.addEventListener("keydown", (event) => {
    // The browser would glide to where the end was, and the text has grown by then.
    if (event.key !== "End" || event.shiftKey) return;
    event.preventDefault();
    follow(true);
  });
  jump.onclick = () => {
    log.focus({ preventScroll: true });
    follow(true);
  };
  return { look, follow };
}

function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function startChat(model, { root, find, ask }) {
  const [input, picker] = [find("textarea"), find("input")];
  const [send, cancel, stop, attach] = find(".rxai-composer").querySelectorAll("button");
  const { look, follow } = follower(find(".rxai-log"), find(".rxai-newest button"));
  let facts = { isStreaming: false, denies: [] };
  let files = [];
  let editing = null; // The message's id, and the draft that was in the box before.
  let problem = "";
  let reading = 0;
  let restoredAt = -Infinity; // When an edit last ended, and the draft came back into the box.
  let isGone = false;
  const asking = new Set(); // The rows of buttons whose request the kernel has yet to take.

  function refresh() {
    if (isGone) return find(".rxai-notice").replaceChildren();
    const denies = facts.denies.length > 0 && !editing;
    find(".rxai-notice").textContent =
      problem ||
      (editing && "Saving starts a new version of the chat from this message.") ||
      (denies && "Sending a message now denies the calls that wait for approval.") ||
      "";
    send.textContent = editing ? "Save" : denies ? "Deny and send" : "Send";
    cancel.hidden = !editing;
    if (!facts.isStreaming && stop.matches(":focus")) input.focus();
    stop.disabled = !facts.isStreaming;
  }

  function setDraft(text, attached) {
    [input.value, files] = [text, attached];
    const chips = files.map((file) => {
      const chip = textElement("button", `${file.name} ✕`);
      chip.ariaLabel = `Remove ${file.name}`;
      chip.onclick = () => {
        setDraft(input.value, files.filter((other) => other !== file));
        input.focus();
      };
      return chip;
    });
    find(".rxai-files").replaceChildren(...chips);
    fit();
    refresh();
  }

  function fit() {
    input.style.height = "";
    if (input.value) input.style.height = `${input.scrollHeight + 2}px`;
  }

  async function addFiles(chosen) {
    const size = [...files, ...chosen].reduce((sum, file) => sum + file.size, 0);
    problem = size > MOST_MEGABYTES * 2 ** 20 ? `Files are limited to ${MOST_MEGABYTES} MB a message.` : "";
    reading++;
    for (const file of problem ? [] : chosen) {
      try {
        const { name, type, size } = file;
        const bytes = await file.arrayBuffer();
        setDraft(input.value, [...files, { name, type, size, bytes }]);
      } catch {
        problem = `${file.name} cannot be read.`;
      }
    }
    reading--;
    refresh();
  }

  function upload({ name, type, bytes }) {
    const key = `${Math.random()}`;
    for (let at = 0; at < bytes.byteLength; at += PIECE) {
      model.send({ action: "upload", key }, undefined, [new DataView(bytes.slice(at, at + PIECE))]);
    }
    return { key, name, type };
  }

  async function request(message) {
    problem = "";
    refresh();
    const refusal = await ask(message);
    if (refusal) problem = refusal;
    refresh();
    return refusal;
  }

  // The text travels in the request, so it is whole however late the kernel gets to it.
  async function submit() {
    const [text, attached, edited] = [input.value, files, editing];
    // The second half of a double press on Save or Cancel must not send the draft.
    if (performance.now() - restoredAt < DOUBLE_PRESS) return;
    if (isGone || reading || !(text.trim() || attached.length)) return;
    const note = textElement("div", `Sending: ${text}`, "rxai-quiet");
    find(".rxai-outbox").append(note);
    if (edited) endEditing();
    else setDraft("", []);
    follow(true);
    const message = { action: "send", text, edits: edited?.id, denies: facts.denies };
    const refusal = await request({ ...message, files: attached.map(upload) });
    note.remove();
    if (refusal) setDraft([text, input.value].filter(Boolean).join("\n"), [...attached, ...files]);
  }

  function endEditing() {
    const { draft } = editing;
    [editing, restoredAt] = [null, performance.now()];
    setDraft(...draft);
    input.focus();
  }

  input.addEventListener("input", () => {
    restoredAt = -Infinity;
    fit();
  });
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      if (!event.repeat) submit();
    } else if (event.key === "Escape" && editing) {
      event.preventDefault();
      endEditing();
    }
  });
  input.addEventListener("paste", (event) => {
    // Spreadsheets put a picture of the cells beside their text.
    if (!event.clipboardData.types.includes("text/plain")) addFiles([...event.clipboardData.files]);
  });
  for (const type of ["dragover", "drop"]) {
    root.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      event.stopPropagation();
      if (type === "drop") addFiles([...event.dataTransfer.files]);
    });
  }
  picker.onchange = () => {
    addFiles([...picker.files]);
    picker.value = "";
    input.focus();
  };
  attach.onclick = () => picker.click();
  send.onclick = () => (submit(), input.focus());
  cancel.onclick = endEditing;
  stop.onclick = () => request({ action: "stop" });

  return {
    beforeFrame: look,
    onFrame(latest) {
      facts = latest;
      refresh();
      follow();
    },
    onGone() {
      isGone = true;
      find(".rxai-newest button").disabled = false;
      find("[data-slot=status]").replaceChildren();
      refresh();
    },
    async onButton(message, button) {
      if (message.action === "edit") {
        editing = { id: message.id, draft: editing?.draft ?? [input.value, files] };
        setDraft(message.text, []);
        return input.focus();
      }
      // The button is about to go, and the focus must fall neither on the next call's nor in the
      // box, where a second Enter would send the draft.
      const holder = button.closest(".rxai-answer, .rxai-actions") ?? find(".rxai-log");
      holder.focus({ preventScroll: true });
      if (["retry", "regenerate", "send-queued"].includes(message.action)) follow(true);
      // A frame may enable or disable these buttons meanwhile, so `disabled` is not ours to set.
      const row = button.parentElement;
      if (asking.has(row)) return;
      asking.add(row);
      const dimmed = row.animate({ opacity: 0.45 }, { fill: "forwards" });
      await request(message);
      dimmed.cancel();
      asking.delete(row);
    },
  };
}

export default {
  initialize: ({ model }) => keepCopy(model), // A cell that is out of view may never be rendered.
  render: (view) => mount(view, SKELETON, (page) => startChat(view.model, page)),
};
