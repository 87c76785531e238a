// The images that changed most: A's on the left, and B's on the right.
const panels = pictures.flatMap((picture, row) =>
  drawn.sides.map(({ score, scenes }, side) => ({
    scene: prepared(scenes[row], picture),
    threshold: score ?? -Infinity,
    title: `${"AB"[side]} on image ${scenes[row].id}`,
  })),
);

function showPanels(largeRow) {
  const figures = panels.map(({ scene, threshold, title }, place) => {
    const isLarge = place >> 1 === largeRow;
    const onToggle = () => returnTo(showPanels(isLarge ? null : place >> 1)[place]);
    return figureOf(scene, marksOf(scene, threshold), { title, threshold, isLarge, onToggle });
  });
  byId("gallery").replaceChildren(...figures);
  return figures;
}

showPanels(null);
