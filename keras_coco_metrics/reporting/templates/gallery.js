// The images with the most errors of the chosen class and kind, among those that the page holds.
if (drawn.scenes) {
  const PAGE = 12;
  const scenes = drawn.scenes.map((scene, row) => prepared(scene, pictures[row])).sort((a, b) => a.image - b.image);
  const images = Number(byId("gallery-status").dataset.images);
  let [large, shown] = [null, PAGE];

  // A detection of the wrong class also concerns its object's class, through that object's being missed.
  function isWanted(mark) {
    const { label, kind } = choice;
    return "kind" in mark && (label === ALL || mark.shape.label === label) && (kind === null || mark.kind === kind);
  }

  function ranked(threshold) {
    const all = scenes.map((scene) => ({ scene, marks: marksOf(scene, threshold) }));
    for (const each of all) each.errors = each.marks.filter(isWanted).length;
    return all.filter(({ scene, errors }) => errors || scene === large).sort((a, b) => b.errors - a.errors);
  }

  function status(found) {
    const what = choice.kind === null ? "a false positive or a miss" : `an error of the kind “${kinds[choice.kind]}”`;
    const among = scenes.length < images ? `the ${whole(scenes.length)} images that this page holds` : "the images";
    if (found) return `At this threshold, ${whole(found)} of ${among} ${found > 1 ? "have" : "has"} ${what}. Choose one for the reasons.`;
    const lower = ranked(-Infinity).some(({ errors }) => errors) ? " A lower one shows some." : "";
    return `At this threshold, none of ${among} has ${what}.${lower}`;
  }

  function show() {
    const [threshold, all] = [choice.score, ranked(choice.score)];
    const figures = new Map();
    for (const { scene, marks } of all.filter(({ scene }, place) => place < shown || scene === large)) {
      const isLarge = scene === large;
      function onToggle() {
        large = isLarge ? null : scene;
        const figure = show().get(scene);
        if (figure) returnTo(figure);
      }
      figures.set(scene, figureOf(scene, marks, { title: `Image ${scene.id}`, threshold, isLarge, isWanted, onToggle }));
    }
    // The enlarged picture comes first, so that it stays in place while the threshold moves.
    const inOrder = new Set([figures.get(large), ...figures.values()].filter(Boolean));
    byId("gallery").replaceChildren(...inOrder);
    byId("gallery-status").textContent = status(all.filter(({ errors }) => errors).length);
    byId("more").hidden = all.length <= shown;
    return figures;
  }

  byId("more").onclick = () => {
    shown += PAGE;
    returnTo([...show().values()][shown - PAGE]);
  };

  let subject;
  views.push(() => {
    const now = `${choice.label} ${choice.kind}`;
    if (now !== subject) [subject, large, shown] = [now, null, PAGE];
    show();
  });
}
