const VISIBLE_EQUAL_STEP_COUNT = 2; // before the first difference; earlier steps are collapsed

function renderStep({ steps, divergence }, index) {
  const isFirstDifference = index === divergence?.index;
  const texts = steps.map((side) => side[index]);
  const cells = isFirstDifference && texts.every(Boolean)
    ? renderSideBySide(texts, MIN_DIFF_SIMILARITY)
    : texts.map((text, side) => text
      ? createElement("pre", "", text)
      : createElement("p", "muted", index === steps[side].length && "(no further step)"));
  return createElement("div", isFirstDifference ? "step first-difference" : "step",
    createElement("p", "muted", `Step ${index + 1}${isFirstDifference ? `, ${divergence.text}` : ""}`),
    createElement("div", "sides", ...cells));
}

// The trajectories side by side, with a row for each step.
function renderSteps(caseData) {
  const { steps, divergence, sides, kind } = caseData;
  const length = Math.max(...steps.map((side) => side.length));
  const rows = Array.from({ length }, (_, index) => renderStep(caseData, index));
  const collapsedCount = (divergence?.index ?? 0) - VISIBLE_EQUAL_STEP_COUNT;
  const earlierSteps = collapsedCount > 1 && createElement("details", "earlier",
    createElement("summary", "muted", `Steps 1 to ${collapsedCount}`), ...rows.splice(0, collapsedCount));
  const headings = sides.map(([, , , , label], side) =>
    createElement("h4", "", `${label} (${steps[side].length} step${steps[side].length === 1 ? "" : "s"})`));
  const details = createElement("details", "steps",
    createElement("summary", "", "Steps"), createElement("div", "sides", ...headings), earlierSteps, ...rows);
  details.open = kind === "regression";
  return details;
}
