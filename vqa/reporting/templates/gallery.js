// `columns` has every question of the split: for each field its distinct `values` in order, and each row's rank
// among them. A condition is tested once for each distinct value, and only the rows in view become elements.
// The selection lives in the address, as in #outcome=wrong&truth=2&answer=3&search=chairs&sort=-confidence.
const PAGE = 50;
const CONFUSIONS = 12;
const DEFAULT_SORT = "score"; // ties go by falling confidence, so this puts the surest mistakes first

const one = (selector) => document.querySelector(selector);
const columns = JSON.parse(one("#columns").textContent);
const form = one("form");
const list = one("main tbody");
const dialog = one("dialog");
const cell = (name, row) => columns[name]?.values[columns[name].ranks[row]] ?? null;
const selection = () => new URLSearchParams(location.hash.slice(1));
const counted = (number) => number.toLocaleString("en");
const cards = new Map(
  [...document.querySelectorAll("template[data-row]")].map(({dataset, content}) => [Number(dataset.row), content]),
);
// A question without a card of its own borrows the picture from another question's card.
const figures = new Map([...cards].map(([row, card]) => [cell("image", row), card.querySelector("figure")]));
const hasLargeView = (row) => cards.has(row) || Boolean(figures.get(cell("image", row)));
let matches = []; // the rows that pass, in the order shown
let opened = null; // the row in the dialog

function remembered(compute) {
  const known = new Map();
  return (key) => known.get(key) ?? known.set(key, compute(key)).get(key);
}

// Choosing rows

const fold = (text) => String(text ?? "").normalize("NFKC").toLowerCase();
const foldedValues = remembered((name) => columns[name].values.map(fold));
const searched = ["question", "answer", "truth", "question_id", "image", "warnings", "outcome", "decision"]
  .filter((name) => name in columns);

function where(name, passes, values = columns[name].values) {
  const {ranks} = columns[name];
  const passing = values.map(passes);
  return (row) => passing[ranks[row]];
}

// A number must match whole, leading zeros aside, or "2" would find most ids.
function anywhere(word) {
  const number = /^\d+$/.test(word) && new RegExp(`(?<!\\d)0*${word}(?!\\d)`);
  const holds = (text) => text.includes(word) && (!number || number.test(text));
  const tests = searched.map((name) => where(name, holds, foldedValues(name)));
  return (row) => tests.some((test) => test(row));
}

function conditions(name, wanted) {
  if (name === "search") return fold(wanted).split(/\s+/).filter(Boolean).map(anywhere);
  if (name === "pictured") return [(row) => cards.has(row)];
  if (name === "from") return [where("confidence", (value) => value !== null && 100 * value >= wanted - 1e-6)];
  if (name === "to") return [where("confidence", (value) => value !== null && 100 * value - 1e-6 <= wanted)];
  return Object.hasOwn(columns, name) ? [where(name, (value) => String(value) === wanted)] : [];
}

function narrowed(rows, selected) {
  return selected.flatMap((entry) => conditions(...entry)).reduce((left, passes) => left.filter(passes), rows);
}

// "-confidence" is by falling confidence. A missing value comes last in both directions.
const sorted = remembered((sort) => {
  const {values, ranks} = columns[sort.replace("-", "")];
  const keys = values.map((value, rank) => (sort.startsWith("-") && value !== null ? -rank : rank));
  const rows = sort === "-confidence" ? [...ranks.keys()] : [...sorted("-confidence")];
  return rows.sort((a, b) => keys[ranks[a]] - keys[ranks[b]]);
});

function sortOf(selected) {
  const sort = selected.get("sort") ?? "";
  return Object.hasOwn(columns, sort.replace(/^-/, "")) ? sort : DEFAULT_SORT;
}

// Showing them

function accuracy(rows) {
  const scores = rows.map((row) => cell("score", row)).filter((score) => score !== null);
  return scores.length ? `${(100 * scores.reduce((sum, score) => sum + score) / scores.length).toFixed(1)}%` : null;
}

function summary(selected) {
  const sentences = selected.has("truth") ? [`Confusion: ${arrow(selected.get("truth"), selected.get("answer"))}`] : [];
  sentences.push(`Questions: ${counted(matches.length)}`);
  const overall = accuracy(matches);
  if (overall) sentences.push(`Accuracy: ${overall}`);
  if (overall && columns.image_novelty?.values.includes("trained on")) {
    const unseen = narrowed(matches, [["image_novelty", "new"]]);
    sentences.push(unseen.length ? `On new pictures (${counted(unseen.length)} questions): ${accuracy(unseen)}`
                                 : "All are about pictures that it was trained on");
  }
  sentences.push(`Pictured: ${counted(matches.filter((row) => cards.has(row)).length)}`);
  return `${sentences.join(". ")}.`;
}

const arrow = (truth, answer) => `${truth} → ${answer ?? "(none)"}`;

function showConfusions(rows, selected) {
  const pairs = new Map();
  // With several annotators the same pair can earn credit on another question, hence the score.
  for (const row of narrowed(rows, [["score", "0"]])) {
    const key = columns.truth.ranks[row] * columns.answer.values.length + columns.answer.ranks[row];
    (pairs.get(key) ?? pairs.set(key, {row, count: 0}).get(key)).count++;
  }
  const commonest = [...pairs.values()].sort((a, b) => b.count - a.count).slice(0, CONFUSIONS);
  const buttons = commonest.map(({row, count}) => {
    const [truth, answer] = [cell("truth", row), cell("answer", row)];
    const isPressed = selected.get("truth") === String(truth) && selected.get("answer") === String(answer);
    const button = document.createElement("button");
    button.textContent = `${arrow(truth, answer)} ×${counted(count)}`;
    button.setAttribute("aria-pressed", isPressed);
    button.onclick = () => {
      select(isPressed ? {truth: null, answer: null, score: null} : {truth, answer: String(answer), score: 0});
      one("#confusions").children[buttons.indexOf(button)].focus({preventScroll: true});
    };
    return button;
  });
  one("#confusions")?.replaceChildren(...(buttons.length ? buttons : ["None."]));
}

function rowElement(row) {
  const line = one("#row").content.firstElementChild.cloneNode(true);
  const part = (selector) => line.querySelector(selector);
  for (const slot of line.querySelectorAll("[data-cell]")) slot.textContent = cell(slot.dataset.cell, row);
  const [confidence, outcome] = [cell("confidence", row), cell("outcome", row)];
  line.className = outcome ?? "";
  if (outcome === "partly right") line.className = "partly";
  part(".confidence").textContent = confidence === null ? "" : `${(100 * confidence).toFixed(1)}%`;
  part(".score").textContent = [outcome, cell("decision", row) === "abstained" && "abstained"].filter(Boolean).join(", ");

  const button = part("button");
  if (!hasLargeView(row)) button.remove();
  const images = [...(cards.get(row) ?? figures.get(cell("image", row)))?.querySelectorAll("img") ?? []];
  for (const image of new Set([images[0], images.at(-1)].filter(Boolean))) button.append(image.cloneNode());
  if (!images.length) button.append("Details");
  button.classList.toggle("borrowed", !cards.has(row));
  if (hasLargeView(row)) line.onclick = ({target}) => {
    if (button.contains(target) || getSelection().isCollapsed) openLarge(row);
  };
  return line;
}

function showMore() {
  const shown = list.children.length;
  list.append(...matches.slice(shown, shown + PAGE).map(rowElement));
  const left = matches.length - list.children.length;
  one("#more").textContent = `Show more (${counted(left)} left)`;
  one("#more").hidden = left === 0;
}

function show() {
  const selected = selection();
  const sort = sortOf(selected);
  // The confusions follow every condition but their own, so that the others stay to be clicked.
  const isConfusion = ([name]) => ["truth", "answer", "score"].includes(name);
  const filtered = narrowed(sorted(sort), [...selected].filter((entry) => !isConfusion(entry)));
  matches = narrowed(filtered, [...selected].filter(isConfusion));
  showConfusions(filtered, selected);
  one("output").textContent = summary(selected);
  one("#nothing").hidden = matches.length > 0;
  for (const {name, parentElement} of document.querySelectorAll("th button")) {
    const direction = {[name]: "ascending", [`-${name}`]: "descending"}[sort];
    if (direction) parentElement.setAttribute("aria-sort", direction);
    else parentElement.removeAttribute("aria-sort");
  }
  list.replaceChildren();
  showMore();
}

function openLarge(row) {
  opened = row;
  const line = rowElement(row);
  line.onclick = null;
  one("dialog tbody").replaceChildren(line);
  const borrowed = Object.assign(document.createElement("div"), {className: "pictures"});
  if (!cards.has(row)) borrowed.append(figures.get(cell("image", row)).cloneNode(true));
  one("#card").replaceChildren(cards.get(row)?.cloneNode(true) ?? borrowed);
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function step(by) {
  const viewable = matches.filter(hasLargeView);
  openLarge(viewable.at((viewable.indexOf(opened) + by) % viewable.length));
}

// The controls

// A null value removes that name from the selection.
function select(changes) {
  const selected = selection();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) selected.delete(name);
    else selected.set(name, value);
  }
  history.replaceState(null, "", `#${selected}`);
  show();
  const {top} = list.getBoundingClientRect();
  const isInView = top >= form.getBoundingClientRect().bottom && top < innerHeight - 150;
  if (!isInView) scrollBy(0, one("main").getBoundingClientRect().top - Math.min(form.offsetHeight, innerHeight / 2));
}

function restore() {
  const selected = selection();
  for (const control of form.querySelectorAll("select, input")) control.value = selected.get(control.name) ?? "";
  show();
}

form.oninput = ({target}) => select({[target.name]: target.value || null});
form.onsubmit = (event) => event.preventDefault();
one("#clear").onclick = () => {
  history.replaceState(null, "", "#");
  restore();
};
for (const button of document.querySelectorAll("th button")) {
  const {name} = button;
  const [first, second] = name === "confidence" ? [`-${name}`, name] : [name, `-${name}`];
  button.onclick = () => select({sort: sortOf(selection()) === first ? second : first});
}
one("#more").onclick = showMore;
one("#previous").onclick = () => step(-1);
one("#next").onclick = () => step(1);
one("#close").onclick = () => dialog.close();
dialog.onkeydown = ({key}) => {
  if (key === "ArrowLeft" || key === "ArrowRight") step(key === "ArrowLeft" ? -1 : 1);
};
dialog.onclick = ({target, offsetX, offsetY}) => {
  const isOutside = Math.min(offsetX, offsetY, dialog.offsetWidth - offsetX, dialog.offsetHeight - offsetY) < 0;
  if (target === dialog && isOutside) dialog.close();
};
addEventListener("hashchange", restore);
new ResizeObserver(() => {
  const height = getComputedStyle(form).position === "sticky" ? form.offsetHeight : 0;
  document.documentElement.style.setProperty("--bar", `${height + 8}px`);
}).observe(form);
one("#key").hidden = ![...cards.values()].some((card) => card.querySelector(".scale"));
restore();
for (const name of searched) setTimeout(() => foldedValues(name), 100); // before the first key is pressed
