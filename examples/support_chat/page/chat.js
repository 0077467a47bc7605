// A small AG-UI client. Whatever a person or a model wrote reaches the page only as text.
const $ = (id) => document.getElementById(id);
const json = (method, body) => ({
  method,
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

let threadId, stream;
let threads = [], messages = [], interrupts = [], notice = "", hasOlder = false;

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const button = (className, onclick, ...label) => Object.assign(element("button", className, ...label), { onclick });

function apply(event) {
  const find = (id) => messages.find((message) => message.id === id);
  switch (event.type) {
    case "RUN_STARTED":
      notice = "";
      return listThreads();
    case "MESSAGES_SNAPSHOT":
      return (messages = event.messages);
    case "TEXT_MESSAGE_START":
      return find(event.messageId) ?? messages.push({ id: event.messageId, role: "assistant", content: "" });
    case "TEXT_MESSAGE_CONTENT":
      return (find(event.messageId).content += event.delta);
    case "TOOL_CALL_START":
      return messages.push({ toolCalls: [{ id: event.toolCallId, function: { name: event.toolCallName } }] });
    case "RUN_FINISHED":
      interrupts = event.outcome.interrupts ?? [];
      return (notice = event.outcome.type === "cancelled" ? "Stopped." : "");
    case "RUN_ERROR":
      return (notice = event.message);
  }
}

async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

// Sends a message or decisions, or with neither catches up. It is safe to send again, so a lost connection does.
async function run(input = {}) {
  stream?.abort();
  const { signal } = (stream = new AbortController());
  const request = { ...json("POST", { threadId, runId: crypto.randomUUID(), messages: [], ...input }), signal };
  interrupts = [];
  render();
  while (!signal.aborted) {
    try {
      const response = await fetch("agent/", request);
      if (!response.ok) notice = (await response.json()).error;
      let hasEnded = !response.ok;
      if (response.ok) {
        for await (const event of eventsIn(response)) {
          apply(event);
          hasEnded = event.type === "RUN_FINISHED" || event.type === "RUN_ERROR";
          render();
        }
      }
      if (hasEnded) {
        stream = null;
        return listThreads();
      }
    } catch {
      if (signal.aborted) return;
    }
    notice = "Reconnecting…";
    render();
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

function say(content) {
  const message = { id: crypto.randomUUID(), role: "user", content };
  messages.push(message);
  history.replaceState(null, "", `#${threadId}`);
  run({ messages: [message] });
}

function open(id) {
  stream?.abort();
  [threadId, stream, messages, interrupts, notice] = [id || crypto.randomUUID(), null, [], [], ""];
  history.replaceState(null, "", id ? `#${id}` : location.pathname);
  id ? run() : render();
  $("text").focus();
}

async function listThreads(before) {
  const page = await (await fetch(before ? `threads?${new URLSearchParams({ before })}` : "threads")).json();
  [threads, hasOlder] = [before ? [...threads, ...page] : page, page.length === 50];
  $("threads").replaceChildren(
    ...threads.map(({ thread_id, title, status }) => {
      const badge = status === "waiting" ? element("small", "", "Needs you") : "";
      return Object.assign(button("", () => open(thread_id), element("span", "", title), badge), { value: thread_id });
    }),
  );
  render();
}

// The protocol wants every open interrupt answered at once.
function decide(interrupt, approved) {
  interrupt.entry = { interruptId: interrupt.id, status: "resolved", payload: { approved } };
  interrupts.every(({ entry }) => entry) ? run({ resume: interrupts.map(({ entry }) => entry) }) : render();
}

function card(interrupt) {
  if (interrupt.reason !== "tool_call") return element("section", "card", interrupt.message);
  const { name, args } = interrupt.metadata.planloom;
  const facts = Object.entries(args).flatMap(([key, value]) => [element("dt", "", key), element("dd", "", `${value}`)]);
  return element(
    "section",
    "card",
    element("h3", "", `Confirm this ${name}?`),
    element("dl", "", ...facts),
    button("primary", () => decide(interrupt, true), "Approve"),
    button("", () => decide(interrupt, false), "Decline"),
  );
}

function bubble({ role, content, toolCalls }) {
  if (toolCalls) return element("p", "call", toolCalls[0].function.name.replaceAll("_", " "));
  return role === "tool" ? "" : element("p", role, content);
}

function render() {
  const isBusy = Boolean(stream) || interrupts.length > 0;
  const listed = threads.find(({ thread_id }) => thread_id === threadId);
  for (const row of $("threads").children) row.ariaCurrent = row.value === threadId;
  $("title").textContent = listed?.title ?? "New conversation";
  $("messages").replaceChildren(...messages.map(bubble));
  $("messages").ariaBusy = Boolean(stream);
  $("interrupts").replaceChildren(...interrupts.filter(({ entry }) => !entry).map(card));
  $("notice").textContent = notice;
  $("welcome").hidden = isBusy || messages.length > 0;
  $("erase").hidden = messages.length === 0;
  $("older").hidden = !hasOlder;
  $("send").hidden = $("send").disabled = isBusy;
  $("stop").hidden = !isBusy;
  $("scroller").scrollTop = $("scroller").scrollHeight;
}

async function signIn(account) {
  await fetch("session", json("PUT", { account }));
  location.replace(location.pathname);
}

$("composer").onsubmit = (event) => {
  event.preventDefault();
  if ($("text").value.trim()) say($("text").value);
  $("text").value = "";
};
$("stop").onclick = async () => {
  await fetch(`agent/threads/${threadId}/cancel`, { method: "POST" });
  if (!stream) run();
};
$("erase").onclick = async () => {
  if (!confirm("Erase this conversation for good?")) return;
  const { ok } = await fetch(`threads/${threadId}`, { method: "DELETE" });
  ok ? open() : (notice = "It could not be erased. Please try again.");
  listThreads();
};
$("new").onclick = () => open();
$("older").onclick = () => listThreads(threads.at(-1).cursor);
$("sign-out").onclick = () => signIn("");
for (const hint of $("welcome").querySelectorAll("button")) hint.onclick = () => say(hint.textContent);

const { me, accounts } = await (await fetch("session")).json();
$(me ? "chat" : "sign-in").hidden = false;
if (me) {
  $("shop").textContent = $("chat").dataset.shop = me.tenant;
  $("me").textContent = me.user;
  open(location.hash.slice(1));
  listThreads();
} else {
  for (const [account, { user, tenant }] of Object.entries(accounts)) {
    $("accounts").append(button("", () => signIn(account), element("b", "", user), element("span", "", tenant)));
  }
}
