// `columns` has every question of the split, so any mix of filters, search and confusion has exact figures.
// The selection lives in the address, as in #outcome=wrong&truth=2&answer=3&search=chairs.
const form = document.querySelector("form");
const controls = [...form.querySelectorAll("select, input")];
const confusions = [...document.querySelectorAll("#confusions button")];
const cards = [...document.querySelectorAll("article")];
const selection = () => new URLSearchParams(location.hash.slice(1));
const cell = (name, row) => columns[name].values[columns[name].codes[row]];
const folded = (text) => String(text ?? "").normalize("NFKC").toLowerCase();
const searchable = searched.map((name) => ({codes: columns[name].codes, texts: columns[name].values.map(folded)}));

// For each selected thing, a function that says whether a row passes.
function tests(selected) {
  const found = [];
  for (const [name, value] of selected) {
    if (name === "search") {
      const wanted = folded(value).trim();
      found.push((row) => searchable.some(({codes, texts}) => texts[codes[row]].includes(wanted)));
    } else if (Object.hasOwn(columns, name)) {
      found.push((row) => String(cell(name, row)) === value);
    }
  }
  return found;
}

function figures(rows, pictured) {
  const scores = rows.map((row) => cell("score", row)).filter((score) => score !== null);
  const mean = scores.reduce((total, score) => total + score, 0) / scores.length;
  const accuracy = scores.length ? ` Accuracy: ${(100 * mean).toFixed(1)}%.` : "";
  return `Questions: ${rows.length.toLocaleString("en")}.${accuracy} Pictured: ${pictured}.`;
}

function show() {
  const selected = selection();
  const required = tests(selected);
  const passes = (row) => required.every((test) => test(row));
  const rows = [...columns.score.codes.keys()].filter(passes);
  for (const card of cards) card.hidden = !passes(Number(card.dataset.row));
  const pictured = cards.filter((card) => !card.hidden).length;

  let confusion = "";
  for (const button of confusions) {
    const [truth, answer] = JSON.parse(button.dataset.confusion).map(String);
    const isPressed = selected.get("truth") === truth && selected.get("answer") === answer;
    button.setAttribute("aria-pressed", isPressed);
    if (isPressed) confusion = `Confusion: ${button.querySelector("span").textContent}. `;
  }
  form.querySelector("output").textContent = confusion + figures(rows, pictured);
  document.querySelector("#nothing").hidden = rows.length > 0;
  document.querySelector("#unpictured").hidden = rows.length === 0 || pictured > 0;
}

// A null value removes that name from the selection.
function select(changes) {
  const selected = selection();
  for (const [name, value] of Object.entries(changes)) {
    if (value === null) selected.delete(name);
    else selected.set(name, value);
  }
  history.replaceState(null, "", `#${selected}`);
  show();
}

function restore() {
  const selected = selection();
  for (const control of controls) control.value = selected.get(control.name) ?? "";
  show();
}

form.addEventListener("input", ({target}) => select({[target.name]: target.value || null}));
form.addEventListener("submit", (event) => event.preventDefault());
form.querySelector("button").addEventListener("click", () => {
  history.replaceState(null, "", "#");
  restore();
});
for (const button of confusions) {
  button.addEventListener("click", () => {
    const isPressed = button.getAttribute("aria-pressed") === "true";
    const [truth, answer] = JSON.parse(button.dataset.confusion).map(String);
    // With several annotators, the same pair can earn credit on another question.
    select(isPressed ? {truth: null, answer: null, score: null} : {truth, answer, score: 0});
  });
}
addEventListener("hashchange", restore);
new ResizeObserver(() => {
  const height = getComputedStyle(form).position === "sticky" ? form.offsetHeight : 0;
  document.documentElement.style.setProperty("--bar", `${height + 8}px`);
}).observe(form);
restore();
