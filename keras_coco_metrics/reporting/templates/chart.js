// A chart with a vertical axis from 0 to 1. It is drawn at its size on the screen, so its text is never scaled.
function chartIn(figure, xTitle, [low, high], description) {
  const width = figure.clientWidth;
  const height = Math.min(340, Math.round(width * 0.8));
  const [left, right, top, bottom] = [34, width - 14, 10, height - 40];
  const x = (value) => left + ((value - low) / (high - low)) * (right - left);
  const y = (value) => bottom + value * (top - bottom);

  const axes = svg("g", { class: "axes" }, svg("text", { x: (left + right) / 2, y: height - 6 }, xTitle));
  for (const share of [0, 0.2, 0.4, 0.6, 0.8, 1]) {
    const value = low + share * (high - low);
    axes.append(
      svg("line", { x1: x(value), x2: x(value), y1: top, y2: bottom }),
      svg("line", { x1: left, x2: right, y1: y(share), y2: y(share) }),
      svg("text", { x: x(value), y: bottom + 16 }, Number(value.toPrecision(3))),
      svg("text", { x: left - 16, y: y(share) + 4 }, share),
    );
  }
  const drawing = svg("svg", { width, height, role: "img", "aria-label": description }, axes);
  const [legend, reading] = [html("div", {}), html("div", { class: "reading" })];
  figure.replaceChildren(drawing, html("figcaption", {}, legend, reading));

  // Starts a series in the next colour, and gives the group to draw it in.
  function series(title) {
    const style = { class: `series-${legend.childElementCount}` };
    legend.append(html("span", style, title), " ");
    return drawing.appendChild(svg("g", { ...style, "data-title": title }));
  }

  const line = (points) => svg("polyline", { points: points.map(([a, b]) => `${x(a).toFixed(2)},${y(b).toFixed(2)}`).join(" ") });
  const valueAt = (event) => low + ((event.offsetX - left) / (right - left)) * (high - low);
  return { drawing, reading, x, y, series, line, valueAt };
}

// Charts are views that are also drawn anew when the page's width changes.
function addCharts(view) {
  views.push(view);
  let width = byId("curves").clientWidth;
  new ResizeObserver(() => {
    if (width !== (width = byId("curves").clientWidth)) view();
  }).observe(byId("curves"));
}
