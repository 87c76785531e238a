// The reliability diagram, of all detections whatever the threshold. On the diagonal, a score is a probability.
if (data.calibration) {
  addCharts(() => {
    const { ece, edges, detections, mean_score: scores, precision } = data.calibration[choice.label];
    const chart = chartIn(byId("calibration"), "score", [0, 1], "Precision within each tenth of the scores");
    const total = detections.reduce((sum, count) => sum + count);
    const [points, bars] = [chart.series("precision at each score"), chart.series("share of detections")];
    chart.drawing.insertBefore(bars, points);
    chart.drawing.append(svg("g", { class: "ideal" }, chart.line([[0, 0], [1, 1]])));

    const bins = [...detections.keys()].filter((bin) => detections[bin]);
    for (const bin of bins) {
      const text = `${whole(detections[bin])} detections: mean score ${decimal(scores[bin])}, precision ${decimal(precision[bin])}`;
      const [x, y] = [chart.x(edges[bin]) + 1, chart.y(detections[bin] / total)];
      bars.append(svg("rect", { x, y, width: chart.x(edges[bin + 1]) - x - 1, height: chart.y(0) - y }, svg("title", {}, text)));
      points.append(svg("circle", { cx: chart.x(scores[bin]), cy: chart.y(precision[bin]), r: 4 }, svg("title", {}, text)));
    }
    points.append(chart.line(bins.map((bin) => [scores[bin], precision[bin]])));
    chart.reading.textContent = total
      ? `Expected calibration error ${decimal(ece)}, over all scores. Below the diagonal, they are too high.`
      : "No detections to calibrate.";
  });
}
