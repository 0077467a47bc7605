// Keeps what is typed on a request's page for as long as the tab lives, through a reload or a proxy's sign-in.
"use strict";

{
  const keyOf = (requestId) => `planloom typed ${requestId}`;

  const keep = ({ target }) => {
    const form = target.form ?? target;
    if (!form.dataset?.keep) return;
    const { csrf, ...fields } = Object.fromEntries(new FormData(form));
    if (fields.message || fields.value || fields.draft) sessionStorage.setItem(keyOf(form.dataset.keep), JSON.stringify(fields));
  };
  document.addEventListener("input", keep);
  document.addEventListener("submit", keep);

  const address = new URLSearchParams(location.search);
  if (address.has("done")) sessionStorage.removeItem(keyOf(address.get("after")));

  const offer = document.querySelector("[data-restore]");
  const kept = offer && sessionStorage.getItem(keyOf(offer.dataset.restore));
  if (kept) {
    offer.elements.kept.value = kept;
    offer.hidden = false;
  }

  document.querySelector("form[action$='/sign-out']")?.addEventListener("submit", () => sessionStorage.clear());
}
