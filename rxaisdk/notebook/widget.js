// The controls of ChatWidget. It follows page.js in one module.

const SKELETON = `<div class="rxai-chat">
  <div class="rxai-log" role="log" aria-label="Transcript" tabindex="0">
    <div><div data-slot="messages"></div><div data-slot="status"></div></div>
  </div>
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
const PIECE = 2 ** 21; // Jupyter's server drops the connection at a message of 10 MB.

/** Keep `log` at its end, unless the user has scrolled up. */
function follower(log) {
  let isFollowing = true;
  let top = 0;
  const look = () => {
    if (!log.clientHeight) return; // The notebook hides cells that are out of view.
    if (log.scrollHeight - log.scrollTop - log.clientHeight < 4) isFollowing = true;
    else if (log.scrollTop < top) isFollowing = false;
    top = log.scrollTop;
  };
  const follow = (force = false) => {
    isFollowing ||= force;
    if (isFollowing) log.scrollTop = log.scrollHeight;
    top = log.scrollTop;
  };
  log.addEventListener("scroll", look);
  const resizes = new ResizeObserver(() => follow());
  resizes.observe(log);
  // A card that the user opens must not scroll away from under the pointer.
  log.addEventListener("click", ({ target }) => target.closest("summary") && (isFollowing = false));
  log.addEventListener("toggle", look, true);
  log.addEventListener("load", () => follow(), true);
  return { look, follow };
}

function textElement(tag, text, className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

function startChat(model, { root, find, ask }) {
  const [input, picker] = [find("textarea"), find("input")];
  const [send, cancel, stop, attach] = find(".rxai-composer").querySelectorAll("button");
  const { look, follow } = follower(find(".rxai-log"));
  let facts = { isStreaming: false, denies: [] };
  let files = [];
  let editing = null; // The message's id, and the draft that was in the box before.
  let problem = "";
  let reading = 0;

  function refresh() {
    const denies = facts.denies.length > 0 && !editing;
    find(".rxai-notice").textContent =
      problem ||
      (editing && "Saving replaces this message and drops all that follows it.") ||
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
    if (reading || !(text.trim() || attached.length)) return;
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
    editing = null;
    setDraft(...draft);
    input.focus();
  }

  input.addEventListener("input", fit);
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) {
      event.preventDefault();
      submit();
    } else if (event.key === "Escape" && editing) {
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
    async onButton(message, button) {
      if (message.action === "edit") {
        editing = { id: message.id, draft: editing?.draft ?? [input.value, files] };
        setDraft(message.text, []);
        return input.focus();
      }
      // The button is about to go, and the focus must not fall on the next call's.
      const answer = button.closest(".rxai-answer");
      (answer ?? input).focus({ preventScroll: true });
      if (["retry", "regenerate", "send-queued"].includes(message.action)) follow(true);
      const siblings = [...button.parentElement.querySelectorAll("button")];
      for (const each of siblings) each.disabled = true;
      await request(message);
      for (const each of siblings) each.disabled = false;
    },
  };
}

export default {
  render: (view) => mount(view, SKELETON, (page) => startChat(view.model, page)),
};
