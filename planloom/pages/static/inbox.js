// The pages work without this. It keeps lists current, and moves through them with j and k.
"use strict";

const live = document.querySelector("[data-live]");

async function refresh() {
  try {
    const response = await fetch(location.pathname);
    if (response.redirected) return location.assign(response.url);
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    const fresh = page.querySelector("[data-live]");
    if (fresh && fresh.innerHTML !== live.innerHTML) {
      const focused = live.contains(document.activeElement) && document.activeElement.href;
      live.replaceChildren(...fresh.childNodes);
      document.title = page.title;
      [...live.querySelectorAll("a")].find((row) => row.href === focused)?.focus();
    }
  } catch {
    // The server is away. The next try will tell.
  }
  setTimeout(refresh, document.hidden ? 10000 : 2000);
}

if (live) {
  setTimeout(refresh, 2000);
  document.addEventListener("keydown", (event) => {
    const step = { j: 1, k: -1 }[event.key];
    if (!step || event.ctrlKey || event.metaKey || event.altKey) return;
    const rows = [...live.querySelectorAll("a")];
    rows[Math.max(rows.indexOf(document.activeElement) + step, 0)]?.focus();
  });
}
