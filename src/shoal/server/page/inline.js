// Markdown within a paragraph, as views: code, emphasis and links. The time taken is linear in the text.
const INLINE_TOKEN = new RegExp([
  /\\[!-'*-/:-@\\^-`{-~]/,  // an escape, but not of a bracket, which is how models begin formulas
  /__\w{1,40}__/,  // a name in Python, far more often than bold
  /`+|\*+|_+|~+|!?\[/,
  /\](?:\((?<target>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"\n]{0,200}")?\))?/,
  /<(?<angled>(?:https?:\/\/|mailto:)[^\s<>]{1,2000})>/,
  /\b(?<bare>https?:\/\/(?:[\w\-.~:/?#@!$&+,;=%]|\([\w\-.,%]*\)){0,2000}(?:[\w/#=]|\([\w\-.,%]*\)))/,
].map(({source}) => source).join("|"), "g");
const MOST_OPEN_MARKS = 16;

// Null unless the address is one to follow.
function link(address, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return null;
  const attributes = {href: address, title: address, target: "_blank", rel: "noopener noreferrer"};
  return element("a", attributes, children);
}

// Stricter than CommonMark within a word, so that 2*3*4 and x**2 + y**2 stay as they are.
function flanks(mark, before = " ", after = " ") {
  const word = mark[0] === "_" ? /[\p{L}\p{N}]/u : /[a-z\d]/i;
  if (mark[0] === "~" ? mark.length !== 2 : mark.length > 3) return {};
  return {
    opens: /\S/.test(after) && !word.test(before) && !")]/".includes(before),
    closes: /\S/.test(before) && (mark === "**" || !word.test(after)),
  };
}

class InlineReader {
  views = [];
  open = [];  // marks that await their partners, each with its place in `views`
  unpaired = new Set();  // runs of backticks that do not come again

  constructor(text) {
    const tokens = new RegExp(INLINE_TOKEN);
    let done = 0;
    for (let found; (found = tokens.exec(text));) {
      this.views.push(text.slice(done, found.index));
      if (found[0][0] === "`") tokens.lastIndex = this.readCode(found[0], text, tokens.lastIndex);
      else this.read(found, text[found.index - 1], text[tokens.lastIndex]);
      done = tokens.lastIndex;
    }
    this.views.push(text.slice(done));
  }

  read({0: token, groups: {target, angled, bare}}, before, after) {
    const bracket = this.open.findLastIndex(({mark}) => mark.endsWith("["));
    if (angled || bare) this.views.push(bracket < 0 ? link(angled ?? bare, [angled ?? bare]) : token);
    else if (token[0] === "\\") this.views.push(token[1]);
    else if (token[0] === "]") this.closeLink(token, target, bracket);
    else if (token.endsWith("[")) this.begin(token);
    else if (/[^*_~]/.test(token)) this.views.push(token);
    else this.readEmphasis(token, flanks(token, before, after));
  }

  // Returns where the text goes on.
  readCode(ticks, text, start) {
    const runs = Object.assign(/`+/g, {lastIndex: start});
    for (let run; !this.unpaired.has(ticks) && (run = runs.exec(text));) {
      if (run[0] !== ticks) continue;
      this.views.push(element("code", {}, [text.slice(start, run.index).replace(/^ (.+) $/s, "$1")]));
      return runs.lastIndex;
    }
    this.unpaired.add(ticks);
    this.views.push(ticks);
    return start;
  }

  begin(mark) {
    if (this.open.push({mark, place: this.views.length}) > MOST_OPEN_MARKS) this.open.shift();
    this.views.push(mark);
  }

  // An image is a link like any other, so nothing is loaded.
  closeLink(token, target, bracket) {
    const [opener] = bracket < 0 ? [] : this.open.splice(bracket, 1);
    const made = opener && target && link(target, []);
    if (!made) return this.views.push(token);
    this.open.length = bracket;
    const label = joined(this.views.splice(opener.place).slice(1));
    this.views.push({...made, children: label.length ? label : [target]});
  }

  readEmphasis(mark, {opens, closes}) {
    for (let index; closes && (index = this.open.findLastIndex((open) => open.mark[0] === mark[0])) >= 0;) {
      const [opener] = this.open.splice(index);
      const size = Math.min(2, mark.length, opener.mark.length);
      const inside = joined(this.views.splice(opener.place).slice(1));
      if (opener.mark.length > size) this.begin(opener.mark.slice(size));
      this.views.push(element(mark[0] === "~" ? "del" : size === 2 ? "strong" : "em", {}, inside));
      mark = mark.slice(size);
    }
    if (opens && mark) this.begin(mark);
    else this.views.push(mark);
  }
}

// Neighbouring strings become one.
function joined(views) {
  const fewer = [];
  for (const view of views.filter(Boolean)) {
    if (!view.tag && typeof fewer.at(-1) === "string") fewer[fewer.length - 1] += view;
    else fewer.push(view);
  }
  return fewer;
}

const inline = (text) => joined(new InlineReader(text).views);
