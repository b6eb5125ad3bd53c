// The server renders every page. This script keeps the page current, sends
// changes to the JSON API, and adds the keyboard shortcuts and the graph's zoom.
// It never builds markup from text.
"use strict";

const root = document.documentElement;
if (localStorage.theme) root.dataset.theme = localStorage.theme;

const $ = (selector, within = document) => within.querySelector(selector);

// fetch refuses a URL that has inherited a login from the address bar.
function address(path) {
  const url = new URL(path, location.href);
  url.username = url.password = "";
  return url;
}

// morph makes one node like another in place, so that focus, scroll positions,
// open details and what is being typed all survive.
function morph(node, wanted) {
  if (node.nodeName !== wanted.nodeName || node.id !== wanted.id) return node.replaceWith(wanted);
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && name !== "open" && name !== "style") node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const byID = new Map([...node.children].filter((child) => child.id).map((child) => [child.id, child]));
  const children = [...wanted.childNodes];
  const staying = new Set(children.map((child) => child.id));
  for (const [id, child] of byID) if (!staying.has(id)) child.remove();
  let next = node.firstChild;
  for (const child of children) {
    const old = child.id ? byID.get(child.id) : next?.id ? null : next;
    byID.delete(child.id); // duplicates of a message share an id
    if (old === next && old) next = next.nextSibling;
    else node.insertBefore(old ?? child, next);
    if (old) morph(old, child);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
}

let newest = 0;
let timer;

// refresh fetches the page again. A page marked data-still costs the broker
// work to make, so a periodic refresh renews only the frame around it.
async function refresh({ periodic = false } = {}) {
  const turn = ++newest;
  clearTimeout(timer);
  const frameOnly = periodic && $("[data-still]");
  try {
    if (periodic && document.hidden) return;
    const response = await fetch(address(frameOnly ? "frame?page=" + document.body.dataset.page : location.href), {
      signal: AbortSignal.timeout(periodic ? 15000 : 120000),
    });
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== newest) return;
    const focused = document.activeElement;
    const held = periodic && (!getSelection().isCollapsed || $("#confirm").open || $(".holds:hover, .holds :focus-visible"));
    for (const id of frameOnly || held ? ["side", "notices"] : ["side", "notices", "content"]) {
      morph(document.getElementById(id), fresh.getElementById(id));
    }
    if (focused !== document.activeElement) (focused.isConnected ? focused : $("main")).focus({ preventScroll: true });
    root.classList.remove("offline");
  } catch {
    if (turn === newest) root.classList.add("offline");
  } finally {
    if (turn === newest) timer = setTimeout(refresh, Number(document.body.dataset.interval), { periodic: true });
  }
}

function toast(text, failed) {
  const note = document.createElement("p");
  note.className = failed ? "toast bad" : "toast good";
  note.textContent = text;
  note.onclick = () => note.remove();
  $("#toasts").replaceChildren(note);
  if (!failed) setTimeout(() => note.remove(), 6000);
}

function confirmed(question, verb) {
  const dialog = $("#confirm");
  $("p", dialog).textContent = question;
  $("[value=yes]", dialog).textContent = verb;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

let busy = false;

// act posts a button's data-body, with the fields of its form if it has one.
async function act(button) {
  const { post, confirm } = button.dataset;
  const body = JSON.parse(button.dataset.body);
  for (const field of button.form?.elements ?? []) {
    if (field.name) body[field.name] = field.type === "number" ? field.valueAsNumber : field.value.trim();
  }
  if (busy || (confirm && !(await confirmed(confirm, button.textContent.trim())))) return;
  busy = true;
  const shown = $("[data-still]")?.dataset.still; // or the next fetch could choose another queue
  if (shown) history.replaceState(null, "", shown);
  button.ariaBusy = "true";
  try {
    const response = await fetch(address(post), {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    await refresh();
    toast(answer.error ?? answer.message, !response.ok);
  } catch {
    toast("The monitor did not answer, so the change may or may not have been made.", true);
  } finally {
    busy = false;
    button.ariaBusy = null;
  }
}

async function search(form) {
  const fields = [...new FormData(form)].filter(([, value]) => value !== "");
  history.replaceState(null, "", "?" + new URLSearchParams(fields));
  await refresh();
  const canvas = $(".canvas");
  const lit = canvas && $(".node.queue.lit", canvas);
  if (lit) canvas.scrollTop += lit.getBoundingClientRect().top - canvas.getBoundingClientRect().top - canvas.clientHeight / 2;
}

function zoom(factor) {
  const picture = $(".canvas svg");
  const width = Math.min(Math.max(picture.getBoundingClientRect().width * factor, 200), 3 * picture.viewBox.baseVal.width);
  picture.style.width = picture.style.minWidth = picture.style.maxWidth = factor ? width + "px" : "";
}

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = localStorage.theme = dark ? "light" : "dark";
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button || button.form) return;
  if (button.dataset.post) act(button);
  else if (button.dataset.zoom) zoom(Number(button.dataset.zoom));
  else if (button.id === "theme") switchTheme();
});

addEventListener("submit", (event) => {
  if (event.target.method === "dialog") return;
  event.preventDefault();
  if (event.submitter?.dataset.post) act(event.submitter);
  else search(event.target);
});

let typing;
addEventListener("input", ({ target }) => {
  if (target.form?.role !== "search") return;
  clearTimeout(typing);
  typing = setTimeout(search, 120, target.form);
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, dialog")) return;
  const field = event.key === "/" && $("[type=search]");
  if (field) {
    event.preventDefault();
    field.select();
    field.focus();
  } else if (/^[1-9]$/.test(event.key)) {
    document.querySelectorAll("#side nav a")[event.key - 1]?.click();
  }
});

addEventListener("visibilitychange", () => refresh({ periodic: true }));
addEventListener("DOMContentLoaded", () => {
  timer = setTimeout(refresh, Number(document.body.dataset.interval), { periodic: true });
});
