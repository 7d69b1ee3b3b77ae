// Draws the conversation.
const readings = new WeakMap();  // of each answer's Markdown, so that only what has grown is read again

function markdownOf(answer, part) {
  if (!readings.has(answer)) readings.set(answer, {});
  const known = readings.get(answer);
  if (known[part]?.source !== answer[part]) {
    known[part] = {source: answer[part], view: div(`markdown ${part}`, markdown(answer[part]))};
  }
  return known[part].view;
}

// `regenerate` is false where that is not on offer.
function answerView(answer, regenerate) {
  const isBusy = underWay.has(answer);
  const isThinking = isBusy && !answer.text;
  return element("div", {class: "answer", "aria-busy": `${isBusy}`}, [
    div("author", [answer.model]),
    answer.thought && element("details", {class: "reasoning", open: isThinking}, [
      element("summary", {}, [isThinking ? "Thinking…" : "Reasoning"]),
      markdownOf(answer, "thought"),
    ]),
    markdownOf(answer, "text"),
    answer.error && element("p", {class: "failure"}, [answer.error]),
    div("actions", isBusy ? [] : [
      answer.text && copyButton("Copy answer", answer.text),
      regenerate && element("button", {class: "quiet", onclick: regenerate}, ["Regenerate"]),
      answer.note && element("span", {class: "note"}, [answer.note]),
    ]),
  ]);
}

// Follows the end of the conversation, unless the reader has scrolled away from it.
function drawTranscript(regenerate) {
  const view = $("main");
  const follows = view.scrollHeight - view.scrollTop - view.clientHeight < 32;
  patch($("#turns"), chat.turns.map((turn) => div("turn", [
    element("div", {class: "user", dir: "auto"}, [turn.prompt]),
    div(turn.answers.length > 1 ? "pair" : "", turn.answers.map((answer, side) =>
      answerView(answer, turn === chat.turns.at(-1) && (() => regenerate(side))))),
  ])));
  if (follows) view.scrollTop = view.scrollHeight;
}
