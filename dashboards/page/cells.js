// Elements and figures. Every string becomes a text node, so nothing that a user wrote is ever markup.
"use strict";

const NONE = "–";
const NOT_MEASURED = "not measured";
const NOT_SHOWN = "not shown";
const GRAMS = [["t", 1e6], ["kg", 1e3], ["g", 1], ["mg", 1e-3], ["µg", 1e-6]];
const KWH = [["MWh", 1e3], ["kWh", 1], ["Wh", 1e-3], ["mWh", 1e-6], ["µWh", 1e-9]];
const BYTES = [["TB", 1e12], ["GB", 1e9], ["MB", 1e6], ["kB", 1e3], ["bytes", 1]];

function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.className = classes.join(" ");
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

function scaled(value, units) {
  if (!value) return value === 0 ? "0" : NONE;
  const [unit, size] = units.find(([, size]) => value >= size) ?? units.at(-1);
  return `${raw(value / size)} ${unit}`;
}

const grams = (value) => scaled(value, GRAMS);
const kwh = (value) => scaled(value, KWH);
const bytes = (value) => scaled(value, BYTES);
const whole = (value) => value.toLocaleString("en");
const percent = (share) => `${Math.round(100 * share)}%`;
const words = (name) => name.split("/").at(-1).replaceAll("_", " ");
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const when = (iso) => iso.replace("T", " ").replace(/:\d\dZ$/, " UTC");
const decimals = (value) => (value === null ? NONE : value.toFixed(2));
const tone = (value) => (value === null ? "soft" : value >= 0.7 ? "good" : value >= 0.4 ? "fair" : "poor");
// A score that is low only for want of evidence has no colour: it is not known to be bad.
const toneWithin = (value, reach) => (tone(value) === tone(reach) ? tone(value) : "uncertain");
const score = (value, reach = value) => el(`span.${toneWithin(value, reach)}`, decimals(value));
const soft = (...text) => el("span.soft", ...text);

function raw(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number") return value === null ? NONE : typeof value === "object" ? JSON.stringify(value) : String(value);
  const size = Math.abs(value);
  if (size < 1e-9 || size >= 1e15) return String(Number(value.toPrecision(4)));
  return size >= 1000 ? whole(Math.round(value)) : value.toLocaleString("en", { maximumSignificantDigits: 4 });
}

function bar(share, colour = tone(share)) {
  const filled = el("div");
  filled.style.width = `${100 * Math.min(1, share ?? 0)}%`;
  return el(`div.bar.${colour}`, filled);
}

// What has been shown is solid, and what full evidence could add is hatched.
function scoreBar(value, reach) {
  const meter = bar(value, toneWithin(value, reach));
  if (reach > value) meter.appendChild(el("div.unshown")).style.width = `${100 * (reach - value)}%`;
  return meter;
}

// A column whose name ends in ">" is aligned right.
function table(columns, rows) {
  const cell = (tag, index, content) => el(columns[index].endsWith(">") ? `${tag}.right` : tag, content);
  const head = el("tr", columns.map((name, index) => cell("th", index, name.replace(/>$/, ""))));
  const body = rows.map((row) => el("tr", row.map((content, index) => cell("td", index, content))));
  return el("table.data", el("thead", head), el("tbody", body));
}

// A list of terms and what each is. One with nothing to say is left out.
const terms = (pairs) => el("dl.terms", pairs.map(([term, text]) => text && [el("dt", term), el("dd", text)]));

const part = (id) => document.getElementById(id);

// A box that scrolls if its content is too large, also by the keyboard.
const scrolled = (label, content) => Object.assign(el("div.scroll", content), { tabIndex: 0, role: "group", ariaLabel: label });

// Redraws a section, given by itself or by its id, if it has changed. The focus and the scroll positions stay.
function fill(section, ...content) {
  const [host, next] = [section.nodeType ? section : part(section), el("div", content)];
  if (host.innerHTML === next.innerHTML) return;
  const controls = () => [...host.querySelectorAll("a, button, input, summary, [tabindex]")];
  const keyOf = (control) => control.dataset.key ?? control.href;
  const [focused, place] = [document.activeElement, controls().indexOf(document.activeElement)];
  const positions = [...host.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  host.replaceChildren(...next.childNodes);
  host.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(positions[index] ?? [0, 0])));
  if (place < 0) return;
  const same = controls().find((control) => keyOf(focused) && keyOf(control) === keyOf(focused));
  (same ?? controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
}
