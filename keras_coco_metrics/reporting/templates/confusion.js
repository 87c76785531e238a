// The confusion matrix. Classes that do not fit are summed into one row and column, so the totals stay whole.
if (data.tables.confusions) {
  const NOTHING = names.length; // the background
  const MIX_UPS = 15;

  // Actual class, predicted class and count of each cell that is not zero.
  function cellsAt(score) {
    const [cells, missed] = [[], data.objects.slice(0, ALL)];
    eachKept(data.tables.confusions, score, (actual, predicted, count) => {
      const [row, last] = [actual < 0 ? NOTHING : actual, cells.at(-1)];
      if (last?.[0] === row && last[1] === predicted) last[2] += count;
      else cells.push([row, predicted, count]);
      if (actual >= 0) missed[actual] -= count;
    });
    return [...cells, ...missed.map((count, label) => [label, NOTHING, count]).filter((cell) => cell[2])];
  }

  const concerns = ([row, column]) => choice.label === ALL || row === choice.label || column === choice.label;

  // Whether a cell is where errors of the chosen kind end up.
  function holdsKind(row, column, last) {
    if (choice.kind === null || row === column) return false;
    if (choice.kind === CLASSIFICATION) return row !== last && column !== last;
    return (choice.kind === MISSED ? column : row) === last;
  }

  // The classes with the most counts or, around one class, that class and those most often mixed up with it.
  function chooseLabels(cells, size) {
    const weights = new Array(NOTHING + 1).fill(0);
    for (const [row, column, count] of cells.filter(concerns)) {
      const weight = choice.kind === null || holdsKind(row, column, NOTHING) ? count : count / 1e9;
      weights[row] += weight;
      weights[column] += weight;
    }
    weights[choice.label] = Infinity;
    const labels = [...names.keys()].filter((label) => label === choice.label || (weights[label] && isListed(label)));
    return labels.sort((a, b) => weights[b] - weights[a]).slice(0, size);
  }

  function gather(cells, labels) {
    const places = new Map(labels.map((label, place) => [label, place]));
    const hasOthers = cells.some((cell) => cell.slice(0, 2).some((label) => label !== NOTHING && !places.has(label)));
    const titles = [...labels.map((label) => names[label]), ...(hasOthers ? ["all others"] : []), "background"];
    places.set(NOTHING, titles.length - 1);
    const counts = titles.map(() => titles.map(() => 0));
    const placeOf = (label) => places.get(label) ?? labels.length;
    for (const [row, column, count] of cells) counts[placeOf(row)][placeOf(column)] += count;
    return { titles, counts };
  }

  function showMatrix(cells) {
    const labels = chooseLabels(cells, Number(byId("confusion-size").value));
    const { titles, counts } = gather(cells, labels);
    const heading = (name) => html("th", { title: name }, html("span", {}, name));
    const rows = counts.map((line, row) => {
      const total = line.reduce((sum, count) => sum + count);
      const boxes = line.map((count, column) => {
        if (!count) return html("td", {});
        const title = `${count} of ${total}: ${titles[row]} predicted as ${titles[column]}`;
        // Among all others, the diagonal holds right and wrong predictions alike, so it stays unshaded.
        if (row === column && row === labels.length) return html("td", { title }, count);
        const role = row === column ? "right" : holdsKind(row, column, titles.length - 1) ? "chosen" : "";
        return html("td", { title, style: `--share: ${6 + (54 * count) / total}%`, class: role }, count);
      });
      return html("tr", {}, heading(titles[row]), ...boxes);
    });
    const head = html("thead", {}, html("tr", {}, html("th", {}), ...titles.map(heading)));
    byId("confusion-table").replaceChildren(head, html("tbody", {}, ...rows));
  }

  function showMixUps(cells) {
    const mixed = cells.filter(([row, column]) => row !== column && row !== NOTHING && column !== NOTHING);
    const commonest = mixed.filter(concerns).sort((a, b) => b[2] - a[2]).slice(0, MIX_UPS);
    const line = (...texts) => html("tr", {}, ...texts.map((text) => html("td", {}, text)));
    byId("mix-ups").hidden = !commonest.length;
    byId("mix-ups").tBodies[0].replaceChildren(...commonest.map(([a, b, count]) => line(names[a], names[b], count)));
  }

  byId("confusion-size").onchange = () => choose({});
  views.push(() => {
    const cells = cellsAt(choice.score);
    showMatrix(cells);
    showMixUps(cells);
  });
}
