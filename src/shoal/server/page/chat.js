// The conversation, which the tab keeps across a reload. A turn is {prompt, answers}, with an answer for each
// side that was asked: {model, text, thought, note, error}.
const STORED_CHAT = "shoal.chat.1";
const chat = {turns: [], models: [], isComparing: false, fields: {}};
const underWay = new Map();  // the AbortController of each answer being written

// Storage may be full or forbidden. The chat then lasts as long as the page.
function loadChat() {
  try {
    Object.assign(chat, JSON.parse(sessionStorage.getItem(STORED_CHAT)));
  } catch {}
}

function saveChat() {
  try {
    sessionStorage.setItem(STORED_CHAT, JSON.stringify(chat));
  } catch {}
}

const newAnswer = (side) => ({model: chat.models[side], text: "", thought: "", note: "stopped", error: ""});
const isBlank = ({text, thought}) => !text && !thought;

// A side sees its own answers only, but for turns that had a single one.
function requestFor(side) {
  const {system, temperature, tokens} = chat.fields;
  const history = chat.turns.slice(0, -1).flatMap(({prompt, answers}) => {
    const answer = answers[side] ?? answers[0];
    if (isBlank(answer)) return [];
    return [{role: "user", content: prompt}, {role: "assistant", content: answer.text}];
  });
  const question = {role: "user", content: chat.turns.at(-1).prompt};
  return {
    model: chat.models[side] ?? null,
    messages: [...(system ? [{role: "system", content: system}] : []), ...history, question],
    temperature: temperature ? Number(temperature) : null,
    max_tokens: tokens ? Number(tokens) : null,
  };
}

// Fills in one side's answer to the last turn. Returns the error that ended it, if one did.
async function writeAnswer(side, onChange) {
  const answer = chat.turns.at(-1).answers[side];
  const stopper = new AbortController();
  const began = performance.now();
  let ending = "";
  underWay.set(answer, stopper);
  onChange();
  try {
    for await (const {choices: [choice], usage} of completionChunks(requestFor(side), stopper.signal)) {
      answer.thought += choice?.delta.reasoning_content ?? "";
      answer.text += choice?.delta.content ?? "";
      if (choice?.finish_reason === "length") ending = " · cut off at the limit";
      const seconds = ((performance.now() - began) / 1000).toFixed(1);
      const count = usage?.completion_tokens;
      if (usage) answer.note = `${count} ${count === 1 ? "token" : "tokens"} in ${seconds} s${ending}`;
      onChange();
    }
  } catch (error) {
    if (!stopper.signal.aborted) Object.assign(answer, {note: "", error: error.message});
    return error;
  } finally {
    underWay.delete(answer);
    onChange();
  }
}

function stopAnswers() {
  for (const stopper of underWay.values()) stopper.abort();
}
