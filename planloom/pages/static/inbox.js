// The pages work without this. It keeps each `data-live` element current, and adds keys to the lists.
"use strict";

const EVERY = 2000, EVERY_WHEN_HIDDEN = 10000, SLOW = 5000, GIVE_UP = 45000;
const FIELDS = "input, textarea, select";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const typedIn = new WeakSet();
document.addEventListener("input", ({ target }) => target.form && typedIn.add(target.form));
const formsInUse = () =>
  all("form").filter((form) => typedIn.has(form) || all(FIELDS, form).includes(document.activeElement));

// Make `old` like `fresh` in place. Elements stay, paired by id or else in order, and so keep their state.
function update(old, fresh, inUse) {
  if (inUse.includes(old) || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    else if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const key = (node) => `${node.nodeName} ${node.id}`;
  const unpaired = Map.groupBy(old.children, key);
  const pairs = [...fresh.childNodes].map((node) => [node, unpaired.get(key(node))?.shift()]);
  const kept = new Set(pairs.map(([, partner]) => partner));
  for (const node of [...old.childNodes]) {
    if (!kept.has(node) && !inUse.some((form) => node.contains(form))) node.remove();
  }
  let place = old.firstChild;
  for (const [node, partner] of pairs) {
    while (place && !kept.has(place)) place = place.nextSibling;
    if (partner && partner === place) place = place.nextSibling;
    else old.insertBefore(partner ?? node, place);
    if (partner) update(partner, node, inUse);
  }
}

// What is on the screen stays where it is, and the focus passes on from a row that has gone.
function keepingPlace(change) {
  const marks = all("[data-live] [id]").map((mark) => [mark, mark.getBoundingClientRect().top]);
  const focused = document.activeElement, rows = all("a.row"), at = rows.indexOf(focused);
  change();
  const [mark, top] = marks.find(([mark, top]) => top > 0 && top < innerHeight && mark.isConnected) ?? [];
  if (mark && scrollY) scrollBy(0, mark.getBoundingClientRect().top - top);
  const heirs = at < 0 ? [focused] : [...rows.slice(at), ...rows.slice(0, at).reverse()];
  heirs.find((heir) => heir.isConnected)?.focus({ preventScroll: true });
}

let currentAt = new Date();

function sayStale(why) {
  const notice = document.getElementById("stale");
  const text = why ? `This page is stale: ${why}. It shows how things stood at ${currentAt.toLocaleTimeString()}.` : "";
  if (notice.textContent !== text) notice.textContent = text;
}

async function refresh() {
  // The server waits for a database that has gone away, so silence counts too.
  const slow = setTimeout(sayStale, SLOW, "the server or its database is not answering");
  try {
    // A run that was opened as its thread's latest must not turn into the next one.
    const address = document.querySelector("link[rel=canonical]")?.href ?? location.href;
    const response = await fetch(address, { signal: AbortSignal.timeout(GIVE_UP) });
    if (response.redirected && !formsInUse().length) return location.assign(response.url);
    if (response.redirected || response.status === 401) return sayStale("you are signed out");
    if (response.status === 404) return sayStale("what it shows is gone");
    if (!response.ok) return sayStale("the server or its database is not answering");
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    keepingPlace(() =>
      all("[data-live]").forEach((old, at) => {
        const fresh = old.id ? page.getElementById(old.id) : all("[data-live]", page)[at];
        if (fresh) update(old, fresh.cloneNode(true), formsInUse());
      }),
    );
    document.title = page.title;
    currentAt = new Date();
    sayStale("");
  } catch {
    sayStale("the server is not answering");
  } finally {
    clearTimeout(slow);
    refreshSoon();
  }
}

// An element with an id may stop being live, as when its run has ended.
function refreshSoon() {
  if (document.querySelector("[data-live]")) setTimeout(refresh, document.hidden ? EVERY_WHEN_HIDDEN : EVERY);
}

refreshSoon();

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches(FIELDS)) return;
  const rows = all("a.row"), at = rows.indexOf(document.activeElement);
  const search = document.querySelector("input[type=search]");
  const target = { j: rows[at + 1], k: rows[Math.max(at - 1, 0)], "/": search }[event.key];
  if (!target) return;
  event.preventDefault();
  target.focus();
});
