const PAGE_SIZE = 25;
const MIN_DIFF_SIMILARITY = 0.2; // below this, a diff would highlight almost all of the text
const SEVERITY_BY_STATUS = { passed: "good", failed: "bad", error: "warn" };

// Children are appended as text or as nodes. Nothing on this page is parsed as HTML.
function createElement(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

const formatCount = (count) => count.toLocaleString("en");
// Typographic and Unicode compatibility forms match their plain forms.
const normalizeText = (text) => text.replace(/[‘’‚‛′ʼ´]/g, "'").replace(/[“”„‟″«»]/g, '"').normalize("NFKC")
  .replace(/[‐-―−]/g, "-").replace(/[\u00ad\u200b\ufeff]/g, "").replace(/\s+/g, " ").trim().toLowerCase();

function setPressedButton(buttons, selectedIndex) {
  buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === selectedIndex));
}

function renderSideBySide(texts, minSimilarity = 0) {
  const sides = texts.length === 2 && computeDiff(texts);
  const commonLength = sides && sides[0].reduce((sum, [text, isChanged]) => sum + (isChanged ? 0 : text.length), 0);
  if (!sides || commonLength < minSimilarity * Math.max(texts[0].length, texts[1].length)) {
    return texts.map((text) => createElement("pre", "", text));
  }
  return sides.map((side, index) => createElement("pre", "",
    ...side.map(([text, isChanged]) => (isChanged ? createElement(index ? "ins" : "del", "", text) : text))));
}

// Scrolls long texts to their first change.
function scrollToChanges(container) {
  for (const row of container.querySelectorAll(".sides")) {
    const firstChange = row.querySelector("del, ins");
    if (firstChange) row.querySelectorAll("pre").forEach((pre) => (pre.scrollTop = firstChange.offsetTop - 60));
  }
}

function renderCard(caseData, { kinds }) {
  const tags = Object.entries(caseData.tags).filter(([, value]) => value && value !== caseData.expected);
  const fields = [["input", caseData.input], ["expected", caseData.expected], ["note", caseData.note || null]];
  const outputs = renderSideBySide(caseData.sides.map(([, output]) => output), MIN_DIFF_SIMILARITY);
  const sides = caseData.sides.map(([status, output, extractedAnswer, feedback, label], index) =>
    createElement("div", "",
      createElement("h4", SEVERITY_BY_STATUS[status], `${label} ${status}`),
      (output || status !== "error") && outputs[index],
      extractedAnswer && extractedAnswer !== output && createElement("p", "feedback", `Answer: ${extractedAnswer}`),
      feedback && createElement("p", "feedback muted", feedback)));
  return createElement("article", "",
    createElement("header", "",
      createElement("span", `badge ${kinds.find(({ kind }) => kind === caseData.kind).severity}`, caseData.badge),
      caseData.critical && createElement("span", "badge bad", "critical"),
      createElement("strong", "", caseData.id),
      ...tags.map(([name, value]) => createElement("span", "muted", `${name}=${value}`))),
    createElement("dl", "", ...fields.filter(([, text]) => text !== null)
      .flatMap(([name, text]) => [createElement("dt", "muted", name), createElement("dd", "", text)])),
    createElement("div", "sides", ...sides),
    caseData.steps && renderSteps(caseData));
}

// A case must match every term. `column=value` is exact; if a case has no such column, it is searched as text.
function createMatcher(query) {
  const terms = (query.match(/(?:"(?:\\.|[^"\\])*"|\S)+/g) ?? [])
    .map((term) => term.replace(/"((?:\\.|[^"\\])*)"/g, (_, quotedText) => quotedText.replace(/\\(.)/g, "$1")));
  return (caseData) => terms.every((term) => {
    const { id, input, expected, note, tags, sides } = caseData;
    const [, output, extractedAnswer] = sides.at(-1);
    const [, name, value] = term.match(/^([^=]+)=(.*)/s) ?? [];
    const columns = name && { __proto__: null, ...tags, id, expected: expected ?? "", answer: extractedAnswer || output };
    if (name === "predicted" && caseData.predicted.length) {
      return caseData.predicted.some((label) => normalizeText(label) === normalizeText(value));
    }
    if (name && name in columns) return normalizeText(columns[name]) === normalizeText(value);
    caseData.searchText ??= normalizeText(
      [id, input, expected, note, Object.values(tags), sides.map((side) => side.slice(0, -1)), caseData.steps].join("\n"));
    return caseData.searchText.includes(normalizeText(term));
  });
}

function showCases(section, data) {
  const [searchInput, countLabel, cardList, moreButton] =
    ["input", ".count", ".cases", ".more"].map((selector) => section.querySelector(selector));
  const total = data.kinds.reduce((sum, { count }) => sum + count, 0);
  const kindFilters = [{ name: "All", severity: "plain", count: total }, ...data.kinds];
  const buttons = kindFilters.map(({ name, severity, count }) =>
    createElement("button", severity, `${name} ${formatCount(count)}`));
  const truncationNotice = `This page holds ${formatCount(data.cases.length)} of the ${formatCount(total)} cases, ` +
    "changed and failing ones first. The run's results.json has them all.";
  let selectedIndex = 0;
  let matches = [];

  function showMore() {
    const renderedCount = cardList.children.length;
    const cards = matches.slice(renderedCount, renderedCount + PAGE_SIZE).map((caseData) => renderCard(caseData, data));
    cardList.append(...cards);
    cards.forEach(scrollToChanges);
    moreButton.hidden = cardList.children.length === matches.length;
    countLabel.textContent = `Showing ${formatCount(cardList.children.length)} of ${formatCount(matches.length)}. ` +
      (data.cases.length < total ? truncationNotice : "");
  }

  function applyFilter(index = selectedIndex) {
    setPressedButton(buttons, (selectedIndex = index));
    const isMatch = createMatcher(searchInput.value);
    matches = data.cases.filter((caseData) =>
      (!selectedIndex || caseData.kind === kindFilters[selectedIndex].kind) && isMatch(caseData));
    cardList.replaceChildren();
    showMore();
  }

  buttons.forEach((button, index) => button.addEventListener("click", () => applyFilter(index)));
  searchInput.addEventListener("input", () => applyFilter());
  moreButton.addEventListener("click", showMore);
  section.querySelector(".kinds").append(...buttons);
  applyFilter();

  return function findCases(columns) {
    searchInput.value = Object.entries(columns).map(([name, value]) => `${name}=${JSON.stringify(value)}`).join(" ");
    applyFilter(0);
    section.querySelector(":scope > h2").scrollIntoView();
    searchInput.focus({ preventScroll: true });
  };
}

function showMatrix(body, { labels, columns, counts }, findCases) {
  labels.forEach((expected, row) => {
    const support = counts[row].reduce((sum, count) => sum + count);
    const cells = columns.map((predicted, column) => {
      const count = counts[row][column];
      if (!count) return createElement("td");
      const cell = createElement("td", row === column ? "good" : "bad", createElement("button", "", formatCount(count)));
      cell.title = `expected ${expected}, answered ${predicted}: ${formatCount(count)} of ${formatCount(support)}`;
      cell.style.setProperty("--intensity", `${15 + (50 * count) / support}%`);
      cell.firstChild.setAttribute("aria-label", cell.title);
      cell.addEventListener("click", () => findCases({ expected, predicted }));
      return cell;
    });
    const heading = createElement("th", "", createElement("button", "", expected));
    heading.addEventListener("click", () => findCases({ expected }));
    body.append(createElement("tr", "", heading, ...cells));
  });
}

function showSection(section, data) {
  const prompts = renderSideBySide(data.prompts);
  section.querySelector(".prompts .sides").append(
    ...prompts.map((text, index) => createElement("div", "", createElement("h4", "", data.labels[index]), text)));
  scrollToChanges(section.querySelector(".prompts"));
  const findCases = showCases(section, data);
  if (data.confusionMatrix) showMatrix(section.querySelector(".matrix tbody"), data.confusionMatrix, findCases);
}

const sections = [...document.querySelectorAll("section")];
const tabs = [...document.querySelectorAll("nav button")];
const unrenderedData = JSON.parse(document.getElementById("data").textContent);

function openTab(selectedIndex) {
  setPressedButton(tabs, selectedIndex);
  sections.forEach((section, index) => (section.hidden = index !== selectedIndex));
  if (unrenderedData[selectedIndex]) showSection(sections[selectedIndex], unrenderedData[selectedIndex]);
  unrenderedData[selectedIndex] = null;
}

tabs.forEach((tab, index) => tab.addEventListener("click", () => openTab(index)));
openTab(0);

// MLflow's artifact viewer shows this page in a frame that blocks links.
if (window.parent !== window) document.querySelectorAll(".link").forEach((link) => link.remove());
