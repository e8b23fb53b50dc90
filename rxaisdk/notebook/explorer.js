// The controls of the explorer. It follows page.js in one module.

const SPEEDS = [0.25, 0.5, 1, 2, 5, 20, 100];
const JUMPS = {
  finding: { label: "Next finding", key: "f" },
  failure: { label: "Next failure", key: "x" },
  wait: { label: "Next long wait", key: "w" },
  longest: { label: "Longest wait", key: "l" },
};
const jumpButton = ([kind, { label, key }]) =>
  `<button type="button" name="${kind}" title="${label} (${key.toUpperCase()})">${label}</button>`;
const SKELETON = `<div class="rxai-explorer">
  <div class="rxai-row rxai-toolbar">
    <button type="button" name="back" aria-label="Previous event" title="Previous event (←)">←</button>
    <button type="button" name="play" class="rxai-primary" title="Play or pause (Space)">Play</button>
    <button type="button" name="forward" aria-label="Next event" title="Next event (→)">→</button>
    <select name="speed" aria-label="Speed">
      ${SPEEDS.map((n) => `<option value="${n}" ${n === 1 ? "selected" : ""}>${n}×</option>`).join("")}
    </select>
    <span data-slot="chats"></span>
    <span data-slot="types"></span>
    <input type="search" placeholder="Filter by text" aria-label="Filter by text">
    <span class="rxai-row">${Object.entries(JUMPS).map(jumpButton).join("")}</span>
    <span data-slot="summary"></span>
  </div>
  <div class="rxai-timeline">
    <div data-slot="strip"></div>
    <input type="range" aria-label="Timeline" min="0" step="any">
  </div>
  <div class="rxai-panes">
    <div class="rxai-table" role="listbox" aria-label="Events" tabindex="0" data-slot="table"></div>
    <div class="rxai-log" role="region" aria-label="Transcript" tabindex="0" data-slot="messages"></div>
    <div class="rxai-log" role="region" aria-label="Event" tabindex="0" data-slot="detail"></div>
  </div>
</div>`;
const FAR = 1e9;
const MOVES = {
  ArrowLeft: { action: "step", by: -1 },
  ArrowRight: { action: "step", by: 1 },
  ArrowUp: { action: "row", by: -1 },
  ArrowDown: { action: "row", by: 1 },
  PageUp: { action: "row", by: -10 },
  PageDown: { action: "row", by: 10 },
  Home: { action: "row", by: -FAR },
  End: { action: "row", by: FAR },
};

/**
 * One request is out at a time, and those that wait are merged, so a held key builds no backlog.
 * The promise of a request settles when all have been answered.
 */
function merging(ask) {
  const waiting = [];
  let sending = null;
  async function sendAll() {
    while (waiting.length) await ask(waiting.shift());
    sending = null;
  }
  return (request) => {
    const last = waiting.at(-1);
    const isAlike = last?.action === request.action && last.kind === request.kind;
    const merges = isAlike && Math.sign(last.by ?? 0) === Math.sign(request.by ?? 0);
    if (merges && request.by) last.by += request.by;
    else if (merges) Object.assign(last, request);
    else waiting.push({ ...request });
    return (sending ??= sendAll());
  };
}

/** Scroll `pane`, and nothing around it, until the stretch from `top` to `bottom` shows. */
function reveal(pane, top, bottom) {
  if (bottom > pane.scrollTop + pane.clientHeight) pane.scrollTop = bottom - pane.clientHeight;
  else if (top < pane.scrollTop) pane.scrollTop = top;
}

function startExplorer({ root, find, ask }) {
  const request = merging(ask);
  const [slider, search] = [find("[type=range]"), find("[type=search]")];
  const [table, log, play] = [find(".rxai-table"), find("[data-slot=messages]"), find("[name=play]")];
  let facts = {};
  let timer = null;
  let isScrubbing = false;
  let edits = 0; // Changes of the filter that Python has not answered yet.
  let isGone = false;
  let shownTop = 0;
  let opened = []; // Cards that are open only to show a change.

  function pause() {
    clearInterval(timer);
    timer = null;
    play.textContent = "Play";
  }
  function move(message) {
    pause();
    request(message);
  }
  function jump(kind, { shiftKey }) {
    move({ action: "jump", kind, by: shiftKey ? -1 : 1 });
  }
  /** Python owns the filter, which outlives a reload and is shared by all views. */
  function showFilter() {
    const controls = { chat: find("[data-slot=chats] select"), type: find("[data-slot=types] select"), text: search };
    for (const [name, control] of Object.entries(controls)) {
      if (!edits && !isGone && control.value !== facts.filter[name]) control.value = facts.filter[name];
    }
  }
  async function filter(change) {
    edits++;
    await request({ action: "filter", ...change });
    edits--;
    showFilter();
  }
  function togglePlay() {
    if (timer || isGone) return pause();
    let [clock, then] = [facts.isLast ? 0 : facts.clock, performance.now()];
    play.textContent = "Pause";
    timer = setInterval(() => {
      const now = performance.now();
      clock += ((now - then) / 1000) * find("[name=speed]").value;
      then = now;
      slider.value = clock;
      request({ action: "seek", to: clock });
      if (clock >= facts.length || !root.isConnected) pause();
    }, 50);
  }

  play.onclick = togglePlay;
  find("[name=back]").onclick = () => move(MOVES.ArrowLeft);
  find("[name=forward]").onclick = () => move(MOVES.ArrowRight);
  for (const kind in JUMPS) find(`[name=${kind}]`).onclick = (event) => jump(kind, event);
  slider.onpointerdown = () => (isScrubbing = true);
  slider.onpointerup = slider.onpointercancel = () => (isScrubbing = false);
  // The slider rounds its value, which could leave the last step out of reach.
  const sliderTime = () => (slider.value > facts.length * 0.9999 ? facts.length : +slider.value);
  slider.oninput = () => move({ action: "seek", to: sliderTime() });
  search.oninput = () => filter({ text: search.value });
  find("[data-slot=types]").onchange = ({ target }) => filter({ type: target.value });
  find("[data-slot=chats]").onchange = ({ target }) => {
    pause();
    filter({ chat: target.value });
  };
  table.onclick = ({ target }) => {
    const row = target.closest("[data-row]")?.dataset.row;
    if (row) move({ action: "select", row: +row });
  };
  table.onscroll = () => {
    if (table.scrollTop === shownTop) return; // Python has sent the lines around the selected one.
    shownTop = table.scrollTop;
    request({ action: "scroll", to: table.scrollTop + table.clientHeight / 2 });
  };
  root.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.altKey || event.ctrlKey || event.metaKey || target.matches("select")) return;
    const isVertical = MOVES[key]?.action === "row";
    const kind = Object.keys(JUMPS).find((name) => JUMPS[name].key === key.toLowerCase());
    if (target === search) {
      if (key !== "Enter") return;
      move(event.shiftKey ? MOVES.ArrowUp : MOVES.ArrowDown);
    } else if (key in MOVES && !(isVertical && target.closest(".rxai-log"))) {
      move(MOVES[key]);
    } else if (kind) {
      jump(kind, event);
    } else if (key === " " && (target === table || target === slider)) {
      togglePlay();
    } else return;
    event.preventDefault();
  });

  function revealSelected() {
    reveal(table, facts.top, facts.top + 72); // With room for a finding and its fix.
    shownTop = table.scrollTop;
    const part = [...log.querySelectorAll(".rxai-changed")].at(-1);
    const origin = log.getBoundingClientRect().top - log.scrollTop;
    const bottom = part ? part.getBoundingClientRect().bottom - origin + 12 : log.scrollHeight;
    reveal(log, bottom - Math.min((part?.offsetHeight ?? 0) + 24, log.clientHeight), bottom);
  }
  new ResizeObserver(revealSelected).observe(table);

  return {
    onButton: request,
    onGone() {
      isGone = true;
      pause();
    },
    beforeFrame(frame) {
      if (frame.facts.step !== facts.step) for (const card of opened) card.open = false;
    },
    onFrame(latest) {
      const isAnotherStep = latest.step !== facts.step;
      const hasMoved = isAnotherStep || latest.top !== facts.top || latest.length !== facts.length;
      facts = latest;
      root.dataset.step = facts.step;
      slider.max = facts.length;
      if (!isScrubbing && !timer) slider.value = facts.clock;
      slider.ariaValueText = find("[data-slot=detail] b").textContent;
      for (const kind in JUMPS) find(`[name=${kind}]`).disabled = !facts.targets[kind];
      find("[data-slot=chats]").hidden = !facts.hasChats;
      showFilter();
      if (!hasMoved) return;
      if (isAnotherStep) opened = [...log.querySelectorAll(".rxai-changed details:not([open])")];
      for (const card of opened) card.open = true;
      revealSelected();
    },
  };
}

export default { render: (view) => mount(view, SKELETON, startExplorer) };
