const one = (selector) => document.querySelector(selector);
const {question, choices} = one("#ask").elements;
const correction = one("#teach")?.elements.answer;
let picture = null; // the file that the preview shows
let asked = null; // the fields of the answer that is shown
let queue = Promise.resolve();

// Actions run in turn, so that a slow answer never lands beside a later picture.
function act(failure, action) {
  queue = queue.then(async () => {
    one("#message").textContent = "";
    one("#status").classList.remove("error");
    one("main").setAttribute("aria-busy", true);
    try {
      await action();
    } catch (error) {
      one("#message").textContent = `${failure} ${error.message}`.trim();
      one("#status").classList.add("error");
    }
    one("main").setAttribute("aria-busy", false);
  });
}

// The page's own address holds the token, if it has one.
async function request(path, options) {
  const reply = await fetch(`page/${path}${location.search}`, options).catch(() => {
    throw new Error("The server does not answer. Start vqa-serve again, then try once more.");
  });
  if (reply.ok) return reply;
  const {detail} = await reply.json().catch(() => ({}));
  throw new Error(detail ?? "The server failed. Its terminal says why.");
}

// The server has escaped all text in these parts.
async function fill(path, options) {
  const parts = await (await request(path, options)).json();
  for (const [id, html] of Object.entries(parts)) document.getElementById(id).innerHTML = html;
}

function post(path, fields = {}) {
  if (fields.image === null) throw new Error("Choose a picture first.");
  const body = new FormData();
  for (const [name, values] of Object.entries(fields)) for (const value of [values].flat()) body.append(name, value);
  return fill(path, {method: "POST", body});
}

function clearAnswers() {
  choices.value = "";
  if (correction) correction.value = "";
}

// The old picture stays unless the server can read the new one.
async function setPicture(file) {
  if (file.size > MAX_BYTES) throw new Error(`${file.name} is over ${MAX_BYTES / 2 ** 20} MB.`);
  const image = new File([await file.arrayBuffer()], file.name); // a copy, as the file on disk may change
  await post("preview", {image});
  if (picture) clearAnswers();
  [picture, asked] = [image, null];
}

function takeFiles([...files]) {
  act(picture ? "The picture was not changed." : "", () => {
    if (files.length !== 1) throw new Error("Drop one picture file at a time.");
    return setPicture(files[0]);
  });
}

async function ask(fields) {
  asked = null;
  try {
    await post("ask", {image: picture, ...fields});
  } catch (error) {
    one("#answer").replaceChildren();
    throw error;
  }
  asked = fields;
  one("#answer .verdict").scrollIntoView({block: "nearest"});
}

function typed() {
  return {question: question.value, choices: choices.value.split("\n").map((line) => line.trim()).filter(Boolean)};
}

one("#choose").onclick = () => one("[type=file]").click();
one("[type=file]").onchange = ({target}) => {
  if (target.files.length) takeFiles(target.files);
  target.value = ""; // or choosing the same file again would do nothing
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.files.length && event.target.matches("input, textarea")) return;
  event.preventDefault();
  takeFiles(event.dataTransfer.files);
};
document.addEventListener("paste", ({target, clipboardData: {files, types}}) => {
  const isTyping = target.matches("input, textarea") && types.includes("text/plain"); // Office adds a picture of text
  if (files.length && !isTyping) takeFiles(files);
});
one("#status button").onclick = () => one("#message").replaceChildren();

one("#ask").onsubmit = (event) => {
  event.preventDefault();
  const fields = typed();
  act("", () => ask(fields));
};
one("main").onclick = ({target}) => {
  const example = target.closest("[data-question]")?.dataset;
  if (example) act("", async () => {
    if (example.number) {
      const reply = await request(`examples/${example.number}`);
      await setPicture(new File([await reply.blob()], example.name));
    }
    clearAnswers();
    question.value = example.question;
    if (!picture) one("#asking").scrollIntoView({block: "nearest"});
    await ask(typed());
  });
  const {lesson} = target.dataset;
  if (lesson) act("Not forgotten.", async () => {
    await post(`forget/${lesson}`);
    if (asked) await post("ask", {image: picture, ...asked});
  });
};
if (correction) {
  one("#teach").onsubmit = (event) => {
    event.preventDefault();
    const [image, answer, fields] = [picture, correction.value, typed()]; // as they stand at the click
    act("Not taught.", async () => {
      await post("teach", {image, question: fields.question, answer});
      if (correction.value === answer) correction.value = "";
      if (image === picture) await ask(fields);
    });
  };
  one("#save").onclick = () => act("Not saved.", () => post("save"));
}
fill("examples").catch((error) => act("No examples.", () => Promise.reject(error)));
