// What the page's parts share, and the gallery's controls. Names only ever enter the page as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const collator = new Intl.Collator(undefined, { numeric: true });

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Lists the classes by name, and calls `show` with the chosen label, or null for all: now and on every change.
function classChooser(select, allTitle, show) {
  const options = data.names.map((name, label) => new Option(`${name} (${data.objects[label]})`, label));
  select.append(new Option(allTitle, ""), ...options.sort((a, b) => collator.compare(a.text, b.text)));
  select.onchange = () => show(select.value === "" ? null : Number(select.value));
  select.onchange();
}

for (const box of document.querySelectorAll(".legend input")) {
  box.onchange = () => {
    for (const shape of document.querySelectorAll(`.gallery .${box.value}`)) shape.classList.toggle("off", !box.checked);
  };
}

for (const drawing of document.querySelectorAll(".gallery svg")) {
  drawing.onclick = () => {
    drawing.parentElement.classList.toggle("large");
    drawing.parentElement.scrollIntoView({ block: "nearest" });
  };
}
