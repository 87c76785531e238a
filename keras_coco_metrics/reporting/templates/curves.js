// Precision against recall, and all three ratios against the score threshold. Each is constant between two scores.
{
  const RATIOS = { precision: "precision", recall: "recall", f1: "F1" };

  // The counts at each score that a detection has, highest first.
  function pointsFrom(hits, falses, objects) {
    const points = [];
    for (let [level, hit, wrong] = [levels.length - 1, 0, 0]; level >= 0; level--) {
      if (!hits[level + 1] && !falses[level + 1]) continue;
      [hit, wrong] = [hit + hits[level + 1], wrong + falses[level + 1]];
      points.push({ score: levels[level], ...countsFrom(hit, wrong, objects) });
    }
    return points;
  }

  const outcomes = (table, label) => [byLevel(table, label, 1), byLevel(table, label, 0), data.objects[label]];

  function pointsOnceFixed(label, kind) {
    const [hits, falses, objects] = outcomes(data.tables.outcomes[0], label);
    if (kind === MISSED) return pointsFrom(hits, falses, objects - data.errors[MISSED].count[label]);
    const [gained, gone] = [data.tables.mended, data.tables.errors].map((table) => byLevel(table, label, kind));
    const changed = (counts, changes, sign) => counts.map((count, level) => count + sign * changes[level]);
    return pointsFrom(changed(hits, gained, 1), changed(falses, gone, -1), objects);
  }

  const pointAt = (points, score) => points.findLast((point) => point.score >= score);
  const ratiosOf = (point) => Object.entries(RATIOS).map(([key, name]) => `${name} ${decimal(point[key])}`).join(", ");

  // Marks the threshold, or the score under the pointer. `dots` gives the places of a point's marks.
  function follow(chart, points, scoreAt, dots) {
    const marks = chart.drawing.appendChild(svg("g", { class: "marks" }));
    function read(score) {
      const point = pointAt(points, score);
      const at = Number.isFinite(score) ? `From score ${score}` : "At any score";
      chart.reading.textContent = `${at}: ${point ? ratiosOf(point) : "no detections"}`;
      const places = point ? dots(point, score).filter((place) => place.every(Number.isFinite)) : [];
      marks.replaceChildren(...places.map(([a, b]) => svg("circle", { cx: chart.x(a), cy: chart.y(b), r: 4 })));
    }
    read(choice.score);
    if (!points.length) return;
    chart.drawing.onpointermove = (event) => read(scoreAt(event));
    chart.drawing.onpointerleave = () => read(choice.score);
    chart.drawing.onclick = (event) => choose({ score: scoreAt(event) });
  }

  function precisionRecall(points) {
    const { label, kind } = choice;
    const chart = chartIn(byId("precision-recall"), "recall", [0, 1], "Precision against recall");
    const curves = data.ious.map((iou, row) => [
      `precision at ${overlapName} ${iou.toFixed(2)}`,
      row ? pointsFrom(...outcomes(data.tables.outcomes[row], label)) : points,
    ]);
    if (kind !== null) curves.push([`with ${kinds[kind]} errors fixed`, pointsOnceFixed(label, kind)]);
    for (const [title, curve] of curves) {
      const steps = curve.flatMap(({ recall, precision }, row) => [
        [curve[row - 1]?.recall ?? 0, precision],
        [recall, precision],
      ]);
      chart.series(title).append(chart.line(steps.filter((step) => step.every(Number.isFinite))));
    }
    function nearest({ offsetX, offsetY }) {
      const distance = (point) => Math.hypot(chart.x(point.recall) - offsetX, chart.y(point.precision) - offsetY);
      return thresholdFor(points.reduce((best, point) => (distance(point) < distance(best) ? point : best)), points);
    }
    follow(chart, points, nearest, (point) => [[point.recall, point.precision]]);
  }

  // A short number that keeps just the detections down to this point.
  function thresholdFor(point, points) {
    const shorter = [1e3, 1e4, 1e6].map((unit) => Math.floor(point.score * unit) / unit);
    return (data.hasEveryScore && shorter.find((score) => pointAt(points, score) === point)) || point.score;
  }

  function byScore(points) {
    const [low, high] = SCORE_SPAN;
    const chart = chartIn(byId("by-score"), "score threshold", SCORE_SPAN, "Precision, recall and F1 against the score");
    for (const [key, name] of Object.entries(RATIOS)) {
      const steps = points.flatMap((point, row) => [
        [point.score, point[key]],
        [points[row + 1]?.score ?? low, point[key]],
      ]);
      chart.series(name).append(chart.line(steps.filter((step) => step.every(Number.isFinite))));
    }
    function underPointer(event) {
      const score = Number(Math.max(low, Math.min(high, chart.valueAt(event))).toFixed(3));
      return data.hasEveryScore ? score : (levels[levelAt(score)] ?? score);
    }
    const dots = (point, score) => Object.keys(RATIOS).map((key) => [Math.max(low, score), point[key]]);
    follow(chart, points, underPointer, dots);
  }

  addCharts(() => {
    const points = pointsFrom(...outcomes(data.tables.outcomes[0], choice.label));
    precisionRecall(points);
    byScore(points);
  });
}
