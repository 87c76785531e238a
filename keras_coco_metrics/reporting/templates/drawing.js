// Draws an image with its marks. Enlarged, it has the reason for each error in a list beside it.
const FATES = ["ignored", "found", "hit", "missed", "false"]; // from the back to the front

// Captions keep their size on the screen, so they need to know how much of the image a screen pixel covers.
const zooms = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    const { width, height } = target.viewBox.baseVal;
    if (!target.isConnected) zooms.unobserve(target);
    else target.style.setProperty("--pixel", Math.max(width / contentRect.width, height / contentRect.height));
  }
});

// SVG draws nothing for a negative side, so an inverted box is drawn between the same corners.
function upright([x, y, width, height]) {
  return { x: Math.min(x, x + width), y: Math.min(y, y + height), width: Math.abs(width), height: Math.abs(height) };
}

// An object's point is drawn if it is labelled. All of a detection's points are scored, so all are drawn.
function skeleton(shape) {
  const points = shape.keypoints.map(([x, y, flag]) => ("score" in shape || flag > 0 ? `${x} ${y}` : null));
  const limbs = drawn.limbs.map((limb) => limb.map((end) => points[end])).filter((ends) => ends.every(Boolean));
  if (!points.some(Boolean)) return null;
  return [
    svg("path", { class: "limbs", d: limbs.map(([from, to]) => `M${from}L${to}`).join("") }),
    svg("path", { class: "joints", d: points.map((point) => (point ? `M${point}h0` : "")).join("") }),
  ];
}

function outline(shape, scene) {
  if ([shape.box, shape.corners ?? [], shape.keypoints ?? []].flat(2).includes(null)) return [];
  if (shape.mask) return [svg("path", { class: "mask", d: shape.mask, transform: `scale(${scene.maskScale})` })];
  if (shape.corners) return [svg("polygon", { points: shape.corners.join(" ") })];
  return (shape.keypoints && skeleton(shape)) || [svg("rect", upright(shape.box))];
}

// An object and its detection share a corner, so their captions take opposite edges. A hit's stands above it.
// Words would bury a small shape, so it has only its number until it is pointed at.
function caption(mark, number, [height, width]) {
  const box = upright(mark.shape.box);
  const [isObject, isFarRight] = [!("score" in mark.shape), box.x > 0.7 * width];
  const x = Math.max(0, Math.min(width, isFarRight ? box.x + box.width : box.x));
  const y = Math.max(0, Math.min(height, isObject ? box.y + box.height : box.y));
  const style = `translate: ${x}px ${y}px; text-anchor: ${isFarRight ? "end" : "start"}`;
  const words = svg("tspan", { class: box.width < 0.1 * Math.max(width, height) ? "tight" : "" }, captionOf(mark));
  return svg("text", { style, x: isFarRight ? -3 : 3, y: isObject || (mark.fate === "hit" && y > 0.05 * height) ? -4 : 13 }, number, words);
}

// `isWanted` tells the errors to bring forward. `onToggle` is called when the picture is chosen.
function figureOf(scene, marks, { title, threshold, isLarge, isWanted = () => true, onToggle }) {
  const size = scene.picture.size ?? scene.size;
  const [height, width] = size;
  const ground = scene.picture.uri
    ? svg("image", { href: scene.picture.uri, width, height, preserveAspectRatio: "none" })
    : svg("rect", { class: "blank", width, height });
  const errors = marks.filter((mark) => "kind" in mark).sort((a, b) => isWanted(b) - isWanted(a));
  const numbers = new Map(errors.map((mark, place) => [mark, `${place + 1} `]));

  const groups = new Map();
  for (const mark of marks.toSorted((a, b) => FATES.indexOf(a.fate) - FATES.indexOf(b.fate))) {
    const [number, shapes] = [numbers.get(mark) ?? "", outline(mark.shape, scene)];
    const group = svg("g", { class: mark.fate }, svg("title", {}, number + captionOf(mark)), ...shapes);
    if (isLarge && shapes.length) group.append(caption(mark, number, size));
    group.classList.toggle("aside", numbers.has(mark) && !isWanted(mark));
    groups.set(mark, group);
  }
  const drawing = svg("svg", { viewBox: `0 0 ${width} ${height}`, "aria-hidden": true }, ground, ...groups.values());
  if (isLarge) drawing.style.aspectRatio = `${width} / ${height}`;
  zooms.observe(drawing);

  const count = (fate) => marks.filter((mark) => mark.fate === fate).length;
  const button = html("button", { type: "button", "aria-expanded": isLarge, "aria-label": `Errors of ${title}` }, drawing);
  button.onclick = onToggle;
  const text = html(
    "figcaption",
    {},
    html("strong", {}, title),
    ` ${scene.fileName}`,
    html("div", { class: "counts" }, `${count("hit")} found · ${count("false")} false · ${count("missed")} missed`),
    scene.picture.problem ? html("em", {}, `Not shown: ${scene.picture.problem}.`) : "",
  );
  if (isLarge) text.append(html("ol", {}, ...errors.map((mark) => reasonItem(mark, threshold, groups.get(mark)))));
  const figure = html("figure", { class: isLarge ? "large" : "", "data-image": scene.id }, button, text);
  figure.addEventListener("keydown", ({ key }) => key === "Escape" && isLarge && onToggle());
  return figure;
}

function reasonItem(mark, threshold, group) {
  const item = html(
    "li",
    { tabindex: 0, class: group.classList.contains("aside") ? "aside" : "" },
    html("b", { class: mark.fate }, captionOf(mark)),
    ` ${reasonOf(mark, threshold)}`,
  );
  item.onpointermove = item.onfocus = () => group.classList.add("pointed");
  item.onpointerleave = item.onblur = () => group.classList.remove("pointed");
  return item;
}

// After a gallery has been drawn anew, the keyboard carries on from the picture that was chosen.
function returnTo(figure) {
  figure.firstChild.focus({ preventScroll: true });
  figure.scrollIntoView({ block: figure.classList.contains("large") ? "start" : "nearest" });
}

for (const box of document.querySelectorAll(".legend input")) {
  box.onchange = () => byId("gallery").classList.toggle(`no-${box.value}`, !box.checked);
}
