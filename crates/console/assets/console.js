// Keeps a page up to date, moves the map, and sends an upload. All markup comes from the server.
"use strict";

const EVERY_MS = 1000;
const PATIENCE_MS = 8000;
const THEME = "waveguide-theme";
/** What the person or this script sets, and no refresh takes back. */
const OWN_ATTRIBUTES = ["style", "open", "data-near"];

/** @type {(theme: string | null) => void} */
const setTheme = (theme) => void (document.documentElement.style.colorScheme = theme ?? "");
setTheme(localStorage.getItem(THEME));

/**
 * Two nodes are the same thing only if this is equal, so a tick or a typed value never moves to another row.
 * @param {Node} node
 * @returns {string}
 */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  const value = node.matches("[type=checkbox], option") ? node.getAttribute("value") : "";
  const target = node instanceof SVGAElement ? node.getAttribute("href") : "";
  return [node.nodeName, node.getAttribute("id"), node.getAttribute("name"), value, target].join(" ");
}

/**
 * Makes `old` like `fresh`. What stays keeps its focus, its selection and its scroll position.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const unused = Map.groupBy(old.childNodes, identity);
  const pairs = [...fresh.childNodes].map((node) => ({ node, earlier: unused.get(identity(node))?.shift() }));
  for (const node of [...unused.values()].flat()) node.remove();
  let next = old.firstChild;
  for (const { node, earlier } of pairs) {
    if (earlier === next) next = next.nextSibling;
    else old.insertBefore(earlier ?? node, next);
    if (earlier) morph(earlier, node);
  }
}

/** @type {XMLHttpRequest | undefined} */
let asking;

/**
 * Asks for this page again. The answer is empty if the console has nothing newer than `version`.
 * @param {string} version
 */
function refresh(version) {
  asking?.abort();
  const request = (asking = new XMLHttpRequest());
  request.open("GET", location.pathname + location.search);
  request.setRequestHeader("x-console-version", version);
  request.responseType = "document";
  request.timeout = PATIENCE_MS;
  request.onloadend = () => {
    if (asking !== request) return;
    asking = undefined;
    // Read as a document, an empty answer would become the browser's page about broken XML.
    const page = request.status === 204 ? null : request.responseXML;
    const isLive = request.status === 204 || page?.body.dataset.version !== undefined;
    if (request.status === 401) return location.reload();
    if (page && isLive) {
      morph(document.body, page.body);
      document.title = page.title;
      place();
    }
    document.getElementById("offline")?.toggleAttribute("hidden", isLive);
    document.documentElement.classList.toggle("offline", !isLive);
  };
  request.send();
}

function tick() {
  const version = document.body?.dataset.version;
  if (version && !asking && !document.hidden) refresh(version);
}
setInterval(tick, EVERY_MS);
// A page that is still to be filled in asks sooner.
setInterval(() => document.getElementById("working") && tick(), EVERY_MS / 5);
document.addEventListener("visibilitychange", tick);

/** How the map is moved, in the units of its viewBox. */
const camera = { x: 0, y: 0, zoom: 1 };
/** @type {Map<number, DOMPoint>} The fingers on the map. */
const fingers = new Map();
let dragged = 0;

/** @returns {SVGSVGElement | null} */
const theMap = () => document.querySelector("svg#map");

function place() {
  const [map, world] = [theMap(), document.getElementById("world")];
  if (!map || !world) return;
  const scale = (map.getScreenCTM()?.a ?? 1) * camera.zoom;
  world.style.transform = `translate(${camera.x}px, ${camera.y}px) scale(${camera.zoom})`;
  map.style.setProperty("--pixel", String(1 / scale));
  // Signs keep a readable size over a wide range of zoom. The fewer they are, the more room each has.
  const least = Math.max(0.42, 7 / Math.sqrt(world.childElementCount));
  map.style.setProperty("--size", String(Math.min(1 / scale, Math.max(1, least / scale), 2.2)));
  map.toggleAttribute("data-near", scale > 0.9);
}

/**
 * @param {number} factor
 * @param {{x: number, y: number}} [at] What stays in its place; the middle by default.
 */
function zoom(factor, at) {
  const box = theMap()?.viewBox.baseVal;
  if (!box) return;
  const { x, y } = at ?? { x: box.x + box.width / 2, y: box.y + box.height / 2 };
  const by = Math.min(60, Math.max(0.5, camera.zoom * factor)) / camera.zoom;
  Object.assign(camera, { x: x - (x - camera.x) * by, y: y - (y - camera.y) * by, zoom: camera.zoom * by });
  place();
}

/** @type {(x: number, y: number) => void} */
function pan(x, y) {
  Object.assign(camera, { x: camera.x + x, y: camera.y + y });
  place();
}

function fit() {
  Object.assign(camera, { x: 0, y: 0, zoom: 1 });
  place();
}

/** @type {(event: MouseEvent) => DOMPoint} */
const pointOf = (event) =>
  new DOMPoint(event.clientX, event.clientY).matrixTransform(theMap()?.getScreenCTM()?.inverse());

/** @type {(a: DOMPoint, b: DOMPoint) => number} */
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/** @type {(event: Event, selector: string) => Element | null} */
const within = (event, selector) => (event.target instanceof Element ? event.target.closest(selector) : null);

/** @type {Record<string, (step: number) => void>} */
const MOVES = {
  ArrowLeft: (step) => pan(step, 0),
  ArrowRight: (step) => pan(-step, 0),
  ArrowUp: (step) => pan(0, step),
  ArrowDown: (step) => pan(0, -step),
  "+": () => zoom(1.4),
  "=": () => zoom(1.4),
  "-": () => zoom(1 / 1.4),
  0: fit,
};

document.addEventListener("DOMContentLoaded", place);
// An address with a fragment turns `autofocus` off.
addEventListener("load", () => document.querySelector("form#edit")?.querySelector("label")?.control?.focus());
addEventListener("resize", place);
addEventListener("popstate", () => theMap() && refresh("none"));

document.addEventListener(
  "wheel",
  (event) => {
    if (!within(event, "#map")) return;
    event.preventDefault();
    zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), pointOf(event));
  },
  { passive: false },
);

document.addEventListener("pointerdown", (event) => {
  dragged = 0;
  if (within(event, "#map") && event.button === 0) fingers.set(event.pointerId, pointOf(event));
});

document.addEventListener("pointermove", (event) => {
  const from = fingers.get(event.pointerId);
  if (!from) return;
  const to = pointOf(event);
  const other = [...fingers].find(([id]) => id !== event.pointerId)?.[1];
  fingers.set(event.pointerId, to);
  dragged += Math.hypot(event.movementX, event.movementY);
  if (other) zoom(distance(to, other) / (distance(from, other) || 1), other);
  else pan(to.x - from.x, to.y - from.y);
});

document.addEventListener("pointerup", (event) => fingers.delete(event.pointerId));
document.addEventListener("pointercancel", (event) => fingers.delete(event.pointerId));
document.addEventListener("dragstart", (event) => within(event, "#map") && event.preventDefault());

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const [move, search] = [MOVES[event.key], document.getElementById("search")];
  if (move && within(event, "#map")) move((theMap()?.viewBox.baseVal.width ?? 0) / 12);
  else if (event.key === "/" && search && !within(event, "input, textarea, select")) search.focus();
  else return;
  event.preventDefault();
});

document.addEventListener("click", (event) => {
  const way = within(event, "[data-zoom]")?.getAttribute("data-zoom");
  const link = within(event, "#map a, a[data-swap]");
  if (way) {
    if (way === "fit") fit();
    else zoom(way === "in" ? 1.4 : 1 / 1.4);
  } else if (link && dragged > 5 && event.detail > 0) {
    event.preventDefault();
  } else if (link && !link.hasAttribute("data-exact") && !event.ctrlKey && !event.metaKey) {
    // A selection keeps the map where it is, and the other fields of the address.
    event.preventDefault();
    const address = new URL(location.href);
    const wanted = new URL(link.getAttribute("href") ?? "", address);
    address.searchParams.set("select", wanted.searchParams.get("select") ?? "");
    history.pushState(null, "", address);
    refresh("none");
  } else if (within(event, "#dismiss")) {
    event.preventDefault();
    document.getElementById("notices")?.setAttribute("hidden", "");
  } else if (within(event, "#theme")) {
    const own = document.documentElement.style.colorScheme;
    const isDark = own ? own === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem(THEME, isDark ? "light" : "dark");
    setTheme(localStorage.getItem(THEME));
  } else if (!within(event, "a, button, input") && !getSelection()?.toString()) {
    within(event, "tr.pick")?.querySelector("a")?.click();
  }
});

/**
 * @param {HTMLFormElement} form
 * @param {HTMLInputElement} input
 */
async function upload(form, input) {
  const [bar, words] = [form.querySelector("progress"), form.querySelector("[role=status]")];
  const chosen = Object.groupBy(input.files ?? [], (it) => (it.name.endsWith(".minisig") ? "signature" : "image"));
  const { image = [], signature = [] } = chosen;
  const [file] = image;
  input.value = "";
  if (!bar || !words) return;
  form.querySelector("#sending")?.removeAttribute("hidden");
  if (!file || image.length > 1 || signature.length > 1) {
    words.textContent = "Select one image, and with it its .minisig file.";
    return;
  }
  const fields = new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  fields.set("file", file.name);
  fields.set("size", String(file.size));
  fields.set("signature", (await signature[0]?.slice(0, 8192).text()) ?? "");
  let [isSent, isLeaving] = [false, false];
  /** @type {(event: Event) => void} Once the console has the file, it goes on without this page. */
  const leave = (event) => {
    isLeaving = true;
    if (!isSent) event.preventDefault();
  };
  const request = new XMLHttpRequest();
  request.upload.onprogress = ({ loaded, total }) => {
    // Whoever was asked has chosen to stay.
    isLeaving = false;
    bar.value = total ? loaded / total : 1;
    words.textContent = `${file.name}: ${Math.floor(bar.value * 100)}% sent`;
  };
  request.upload.onload = () => {
    [isSent, isLeaving] = [true, false];
    bar.removeAttribute("value");
    words.textContent = `${file.name}: 100% sent. The hub is taking it and checking it.`;
  };
  request.onloadend = () => {
    removeEventListener("beforeunload", leave);
    input.disabled = false;
    // A reload would cancel the way to another page.
    if (isLeaving) return form.querySelector("#sending")?.setAttribute("hidden", "");
    // The console keeps its verdict for the next page, even where it has hung up early.
    if (request.status === 204 || !document.documentElement.classList.contains("offline")) return location.reload();
    [bar.value, words.textContent] = [0, `${file.name}: the upload broke off. Try again.`];
  };
  addEventListener("beforeunload", leave);
  [input.disabled, bar.value] = [true, 0];
  request.open("POST", `${form.getAttribute("action")}?${fields}`);
  request.send(file);
}

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLInputElement) || !target.form) return;
  if (target.id === "files") void upload(target.form, target);
  if (!target.hasAttribute("data-all")) return;
  for (const box of target.form.querySelectorAll("input")) {
    if (box.name === "node") box.checked = target.checked;
  }
});
