// The confusion matrix. Classes that do not fit are summed into one row and column, so the totals stay whole.
if (data.confusion) {
  const BACKGROUND = data.names.length;
  const classSelect = document.getElementById("confusion-class");
  const sizeSelect = document.getElementById("confusion-size");

  // The classes with the most counts or, around one class, that class and those most often mixed up with it.
  function chooseLabels(focus, size) {
    const weights = new Array(BACKGROUND + 1).fill(0);
    for (const [row, column, count] of data.confusion) {
      if (focus !== null && row !== focus && column !== focus) continue;
      weights[row] += count;
      weights[column] += count;
    }
    if (focus !== null) weights[focus] = Infinity;
    const labels = [...data.names.keys()].filter((label) => weights[label] > 0);
    return labels.sort((a, b) => weights[b] - weights[a]).slice(0, size);
  }

  function gather(labels) {
    const places = new Map(labels.map((label, place) => [label, place]));
    const hasOthers = data.confusion.some(([row, column]) =>
      [row, column].some((label) => label !== BACKGROUND && !places.has(label)),
    );
    const names = [...labels.map((label) => data.names[label]), ...(hasOthers ? ["all others"] : []), "background"];
    places.set(BACKGROUND, names.length - 1);
    const counts = names.map(() => names.map(() => 0));
    const placeOf = (label) => places.get(label) ?? labels.length;
    for (const [row, column, count] of data.confusion) counts[placeOf(row)][placeOf(column)] += count;
    return { names, counts };
  }

  function show(focus) {
    const labels = chooseLabels(focus, Number(sizeSelect.value));
    const { names, counts } = gather(labels);
    const heading = (name) => html("th", { title: name }, html("span", {}, name));
    const rows = counts.map((line, row) => {
      const total = line.reduce((sum, count) => sum + count);
      const cells = line.map((count, column) => {
        if (!count) return html("td", {});
        const title = `${count} of ${total}: ${names[row]} predicted as ${names[column]}`;
        // Among all others, the diagonal holds right and wrong predictions alike, so it stays unshaded.
        if (row === column && row === labels.length) return html("td", { title }, count);
        const style = `--share: ${6 + (54 * count) / total}%`;
        return html("td", { title, style, class: row === column ? "right" : "" }, count);
      });
      return html("tr", {}, heading(names[row]), ...cells);
    });
    const head = html("thead", {}, html("tr", {}, html("th", {}), ...names.map(heading)));
    document.getElementById("confusion-table").replaceChildren(head, html("tbody", {}, ...rows));
  }

  classChooser(classSelect, "The commonest classes", show);
  sizeSelect.onchange = classSelect.onchange;
}
