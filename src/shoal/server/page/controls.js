// What the buttons and fields do, and the page's start.
const KEPT_FIELDS = ["system", "temperature", "tokens", "prompt"];
const pickers = [$("#model"), $("#rival")];
let served = [];
let drawTimer = null;
let drawMilliseconds = 0;

function draw() {
  clearTimeout(drawTimer);
  drawTimer = null;
  const began = performance.now();
  $("#send").textContent = underWay.size ? "Stop" : "Send";
  $("#compare").hidden = served.length < 2 && !chat.isComparing;
  $("#compare").setAttribute("aria-pressed", chat.isComparing);
  $("#rival").hidden = !chat.isComparing;
  drawTranscript(regenerate);
  drawMilliseconds = performance.now() - began;
}

// However long an answer grows, drawing it takes a fifth of the time at most.
function drawSoon() {
  drawTimer ??= setTimeout(draw, Math.max(25, 4 * drawMilliseconds));
}

function drawAtEnd() {
  draw();
  $("main").scrollTop = $("main").scrollHeight;
}

function keep() {
  chat.fields = Object.fromEntries(KEPT_FIELDS.map((name) => [name, $(`#${name}`).value]));
  saveChat();
}

function fitPrompt() {
  $("#prompt").style.height = "auto";
  $("#prompt").style.height = `${$("#prompt").scrollHeight}px`;
}

function showSettings(isShown) {
  $("#settings").hidden = !isShown;
  $("#toggle").setAttribute("aria-expanded", isShown);
}

function showError(error) {
  $("#error").hidden = !error || error.name === "AbortError";
  $("#error").textContent = error?.message ?? "";
  if (!(error instanceof KeyRefused)) return;
  showSettings(true);
  $("#key").focus();
}

// A choice stands for as long as its model is served.
async function loadModels() {
  served = (await (await call("v1/models")).json()).data.map(({id}) => id);
  pickers.forEach((picker, side) => {
    if (!served.includes(chat.models[side])) {
      chat.models[side] = served.find((id) => side === 0 || id !== chat.models[0]) ?? served[0];
    }
    patch(picker, served.map((id) => element("option", {value: id}, [id])));
    picker.value = chat.models[side];
  });
  draw();
}

const refreshModels = () => loadModels().catch(() => {});

function connect() {
  loadModels().then(() => showError(null), showError);
  showCluster();
}

// Writes these sides of the last turn, and calls `undo` if they all end early with nothing to show.
async function answerLastTurn(sides, undo) {
  const turn = chat.turns.at(-1);
  const answers = sides.map((side) => turn.answers[side]);
  showError(null);
  keep();
  const writing = sides.map((side) => writeAnswer(side, drawSoon));
  drawAtEnd();
  const errors = await Promise.all(writing);
  const isFruitless = (answer, index) => errors[index] && isBlank(answer) && turn.answers.includes(answer);
  if (turn === chat.turns.at(-1) && answers.every(isFruitless)) {
    undo();
    showError(errors[0]);
  }
  if (errors.some(Boolean)) refreshModels();
  keep();
  draw();
}

function ask(prompt) {
  const sides = chat.isComparing ? [0, 1] : [0];
  chat.turns.push({prompt, answers: sides.map(newAnswer)});
  answerLastTurn(sides, () => {
    chat.turns.pop();
    $("#prompt").value ||= prompt;
    fitPrompt();
  });
}

function regenerate(side) {
  const {answers} = chat.turns.at(-1);
  const [old] = answers.splice(side, 1, newAnswer(side));
  answerLastTurn([side], () => { answers[side] = old; });
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  if (underWay.size) return stopAnswers();
  const prompt = $("#prompt").value;
  if (!prompt.trim()) return;
  $("#prompt").value = "";
  fitPrompt();
  ask(prompt);
};
$("#prompt").oninput = fitPrompt;
$("#prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!underWay.size) $("form").requestSubmit();
};
$("#clear").onclick = () => {
  stopAnswers();
  chat.turns = [];
  showError(null);
  keep();
  draw();
  $("#prompt").focus();
};
$("#compare").onclick = () => {
  chat.isComparing = !chat.isComparing;
  draw();
};
$("#toggle").onclick = () => showSettings($("#settings").hidden);
$("#key").onchange = connect;
pickers.forEach((picker, side) => {
  picker.onchange = () => { chat.models[side] = picker.value; };
  picker.onfocus = refreshModels;
});
window.onfocus = refreshModels;
window.onbeforeunload = stopAnswers;  // or the browser cuts them off, which reads as a failure
window.onpagehide = document.onvisibilitychange = keep;

loadChat();
for (const name of KEPT_FIELDS) $(`#${name}`).value = chat.fields[name] ?? "";
fitPrompt();
drawAtEnd();
connect();
setInterval(() => $("#cluster").hidden || showCluster(), 2000);
