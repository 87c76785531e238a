// The two charts: precision against recall, and all three ratios against the score.
{
  const [WIDTH, HEIGHT] = [600, 380];
  const [LEFT, RIGHT, TOP, BOTTOM] = [40, WIDTH - 16, 10, HEIGHT - 42];

  function pointsOf(curves, label) {
    const objects = label === null ? data.objects.reduce((sum, count) => sum + count, 0) : data.objects[label];
    return (label === null ? curves.overall : curves.classes[label]).map(([score, hits, falses]) => ({
      score,
      precision: hits / (hits + falses),
      recall: hits / objects,
      F1: (2 * hits) / (hits + falses + objects),
    }));
  }

  const lowest = (items, cost) => items.reduce((best, item) => (cost(item) < cost(best) ? item : best));
  const bestF1 = (points) => lowest(points, (point) => -point.F1);
  const describe = (point) =>
    `score ${point.score}: ` +
    ["precision", "recall", "F1"].map((key) => `${key} ${point[key].toFixed(3)}`).join(", ");

  function axes(xTitle, low, high) {
    const parts = [svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 8 }, xTitle)];
    for (const share of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
      const x = LEFT + share * (RIGHT - LEFT);
      const y = BOTTOM + share * (TOP - BOTTOM);
      parts.push(
        svg("line", { x1: x, x2: x, y1: TOP, y2: BOTTOM }),
        svg("line", { x1: LEFT, x2: RIGHT, y1: y, y2: y }),
        svg("text", { x, y: BOTTOM + 16 }, Number((low + share * (high - low)).toPrecision(3))),
        svg("text", { x: LEFT - 16, y: y + 4 }, share),
      );
    }
    return parts;
  }

  // Each series has a `title`, its `points`, and the `key` of theirs that goes on the vertical axis.
  function chart(figure, xKey, series) {
    const xs = series.flatMap(({ points }) => points.map((point) => point[xKey]));
    const [low, high] = [Math.min(0, ...xs), Math.max(1, ...xs)];
    const place = (point, key) => ({
      cx: LEFT + ((point[xKey] - low) / (high - low)) * (RIGHT - LEFT),
      cy: BOTTOM + point[key] * (TOP - BOTTOM),
    });

    const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" }, ...axes(xKey, low, high));
    const legend = series.map(({ title }, index) => html("span", { class: `series-${index}` }, title));
    const reading = html("div", {}, "No detection matches an object.");
    figure.replaceChildren(drawing, html("figcaption", {}, ...legend, reading));
    if (!xs.length) return;

    const spots = [];
    series.forEach(({ points, key }, index) => {
      if (!points.length) return;
      const placed = points.map((point) => ({ point, index, ...place(point, key) }));
      const line = svg("polyline", { points: placed.map(({ cx, cy }) => `${cx},${cy}`).join(" ") });
      const ring = svg("circle", { class: "ring", r: 5, ...place(bestF1(points), key) });
      drawing.append(svg("g", { class: `series-${index}` }, line, ring));
      spots.push(...placed);
    });

    const dot = drawing.appendChild(svg("circle", { r: 3.5 }));
    function read({ point, index, cx, cy }) {
      fill(dot, { cx, cy, class: `dot series-${index}` }, []);
      reading.textContent = describe(point);
    }
    drawing.onpointermove = (event) => {
      const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM().inverse());
      read(lowest(spots, ({ cx, cy }) => Math.hypot(cx - x, cy - y)));
    };
    drawing.onpointerleave = () => read(lowest(spots, ({ point }) => -point.F1));
    drawing.onpointerleave();
  }

  classChooser(document.getElementById("curve-class"), "All classes", (label) => {
    const series = (curves, key) => ({
      title: `${key} at IoU ${curves.iou.toFixed(2)}`,
      points: pointsOf(curves, label),
      key,
    });
    const byIou = data.curves.map((curves) => series(curves, "precision"));
    const byRatio = ["precision", "recall", "F1"].map((key) => series(data.curves[0], key));
    chart(document.getElementById("precision-recall"), "recall", byIou);
    chart(document.getElementById("by-score"), "score", byRatio);
  });
}
