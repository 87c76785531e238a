// What becomes of one image's objects and detections at a score threshold, and why.
const [HIT, IGNORED] = [-1, -2];

const rowsOf = (columns) =>
  columns.label.map((_, row) => Object.fromEntries(Object.entries(columns).map(([key, values]) => [key, values[row]])));

// Turns the columns into rows, and gives each object the detections that took it or were aimed at it, best first.
function prepared(scene, picture) {
  const objects = rowsOf(scene.objects).map((object) => ({ ...object, tries: [] }));
  const detections = rowsOf(scene.detections);
  for (const detection of detections) {
    detection.score ??= -Infinity;
    detection.object = objects[detection.object];
    if ([HIT, CLASSIFICATION, LOCALIZATION].includes(detection.kind)) detection.object.tries.push(detection);
  }
  return { ...scene, objects, detections, picture };
}

// A mark is a `shape` with its `fate`. An error also has a `kind`.
function marksOf(scene, threshold) {
  const objects = scene.objects.map((shape) => {
    if (shape.ignored) return { shape, fate: "ignored" };
    const tries = shape.tries.filter(({ score }) => score >= threshold);
    if (tries.some(({ kind }) => kind === HIT)) return { shape, fate: "found" };
    return { shape, fate: "missed", kind: tries[0]?.kind ?? MISSED };
  });
  const detections = scene.detections
    .filter(({ score }) => score >= threshold)
    .map((shape) => {
      if (shape.kind < 0) return { shape, fate: shape.kind === HIT ? "hit" : "ignored" };
      return { shape, fate: "false", kind: shape.kind };
    });
  return [...objects, ...detections];
}

function captionOf({ shape }) {
  const name = names[shape.label];
  if ("score" in shape) return `${name} ${shortScore(shape.score)}${shape.kind === IGNORED ? " (ignored)" : ""}`;
  return shape.ignored ? `${name} (ignored: ${shape.ignored})` : name;
}

function whyFalse({ kind, object, overlap, box, score }) {
  const [other, measure] = [names[object?.label], `${overlapName} ${overlap.toFixed(2)}`];
  if (kind === CLASSIFICATION) return `Wrong class: it lies on an object of class ${other} (${measure}).`;
  if (kind === LOCALIZATION && overlap >= drawn.iou) return `Only just on its object (${measure}), which is taken.`;
  if (kind === LOCALIZATION) return `Badly placed: it reaches only ${measure} with its object.`;
  if (kind === BOTH) return `Wrong class and badly placed: it is near an object of class ${other} (${measure}).`;
  if (kind === DUPLICATE) return `Duplicate: a better detection took its object (${measure}).`;
  return box.includes(null) || score === -Infinity ? "It holds NaN or infinity." : "Background: it is near no object that counts.";
}

function whyMissed({ tries }, threshold) {
  const flaw = ({ kind, label, overlap }) =>
    kind === CLASSIFICATION ? `taken for class ${names[label]}` : `badly placed (${overlapName} ${overlap.toFixed(2)})`;
  const [best, hit] = [tries[0], tries.find(({ kind }) => kind === HIT)];
  const below = (detection) => `below the threshold, with score ${shortScore(detection.score)}`;
  if (!best) return "Missed: no scored detection counts as a try at it.";
  if (best.score >= threshold) return `Missed: ${flaw(best)}.${hit ? ` A right detection is ${below(hit)}.` : ""}`;
  return hit ? `Missed: detected ${below(hit)}.` : `Missed: detected ${below(best)}, and ${flaw(best)}.`;
}

const reasonOf = ({ shape, fate }, threshold) => (fate === "missed" ? whyMissed(shape, threshold) : whyFalse(shape));
