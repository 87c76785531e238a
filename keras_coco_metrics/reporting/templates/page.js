// What the scripts share. They run as one module, in order. Names only ever enter the page as text nodes.
const byId = (id) => document.getElementById(id);
const collator = new Intl.Collator(undefined, { numeric: true });

// Reads gzipped JSON in Base64.
function unpack(id) {
  const text = atob(byId(id).textContent);
  const stream = new Blob([new Uint8Array(text.length).map((_, place) => text.charCodeAt(place))]).stream();
  return new Response(stream.pipeThrough(new DecompressionStream("gzip"))).json();
}

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const whole = (count) => count.toLocaleString("en");
const decimal = (value) => (value >= 0 ? value.toFixed(3) : "-"); // -1 and NaN stand for undefined

// Rounded down, so that a score below a threshold never reads as reaching it.
function shortScore(score) {
  if (!Number.isFinite(score)) return "NaN";
  return Math.abs(score) < 0.001 ? score.toPrecision(2) : String(Math.floor(score * 1000 + 1e-9) / 1000);
}

const drawn = await unpack("scenes");
const { names, overlapName, kinds } = drawn;
const pictures = JSON.parse(byId("pictures").textContent);
const [CLASSIFICATION, LOCALIZATION, BOTH, DUPLICATE, BACKGROUND, MISSED] = kinds.keys();
