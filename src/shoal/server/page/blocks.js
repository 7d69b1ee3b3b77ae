// Markdown's blocks, as views. Any text has a reading, so an answer can be shown while it is unfinished.
// A reader takes the lines and where to start. It returns a view and where that ends, or nothing.
const FENCE = /^( *)(`{3,}|~{3,}(?!~))([^`]*)$/;
const ITEM = /^( *)([-*+•]|\d{1,9}[.)]) +(?! )/;
const QUOTE = /^ *> ?/;
const BLOCK_READERS = [readFence, readHeading, readRule, readQuote, readList, readTable];
const DEEPEST_BLOCK = 12;

const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, most) => line.slice(Math.min(most, indentOf(line)));

function endOfRun(lines, start, belongs) {
  while (start < lines.length && belongs(lines[start])) start++;
  return start;
}

function readFence(lines, start) {
  const [, indent, fence, info] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim())
    && indentOf(line) < indent.length + 4;
  const end = endOfRun(lines, start + 1, (line) => !closes(line));
  const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length)).join("\n");
  return [codeBlock(code, info.trim().split(" ")[0]), end + 1];
}

function readHeading(lines, start) {
  const [, marks, title] = /^ {0,3}(#{1,6}) (.*)/s.exec(lines[start]) ?? [];
  return marks && [element(`h${marks.length}`, {}, inline(title.trim().replace(/ #+$/, ""))), start + 1];
}

function readRule(lines, start) {
  return /^(-{3,}|\*{3,}|_{3,})$/.test(lines[start].replaceAll(" ", "")) && [element("hr", {}), start + 1];
}

function readQuote(lines, start, depth) {
  const end = endOfRun(lines, start, (line) => QUOTE.test(line));
  const inside = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return end > start && [element("blockquote", {}, blocks(inside, depth + 1)), end];
}

// Models indent by two, three or four, so whatever is indented further than its marker belongs to an item.
function readList(lines, start, depth) {
  const numberOf = (line) => parseInt(ITEM.exec(line)[2], 10);
  const first = ITEM.test(lines[start]) && numberOf(lines[start]);
  if (first === false) return null;
  const isItem = (at) => ITEM.test(lines[at] ?? "") && isNaN(numberOf(lines[at])) === isNaN(first);
  const items = [];
  let at = start;
  while (isItem(at) && !readRule(lines, at)) {
    const [marker, indent] = ITEM.exec(lines[at]);
    const isInside = (line) => !line.trim() || line[0] === "\t" || indentOf(line) > indent.length + 1;
    const end = endOfRun(lines, at + 1, isInside);
    const rest = lines.slice(at + 1, end);
    const margin = rest.filter((line) => /^ +\S/.test(line))
      .reduce((least, line) => Math.min(least, indentOf(line)), marker.length);
    const inside = rest.map((line) => (line[0] === "\t" ? line.slice(1) : dedent(line, margin)));
    items.push(element("li", {}, blocks([lines[at].slice(marker.length), ...inside], depth + 1)));
    at = end;
  }
  return [isNaN(first) ? element("ul", {}, items) : element("ol", {start: `${first}`}, items), at];
}

function readTable(lines, start) {
  const cellsOf = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return null;
  const rules = cellsOf(lines[start + 1]);
  if (!rules.every((rule) => /^:?-+:?$/.test(rule))) return null;
  const sides = rules.map((rule) => rule.endsWith(":") && (rule[0] === ":" ? "middle" : "end"));
  const row = (tag, line) =>
    element("tr", {}, cellsOf(line).map((cell, at) => element(tag, {class: sides[at]}, inline(cell))));
  const end = endOfRun(lines, start + 2, (line) => line.includes("|"));
  const rows = [row("th", lines[start]), ...lines.slice(start + 2, end).map((line) => row("td", line))];
  return [div("table", [element("table", {}, rows)]), end];
}

function blocks(lines, depth) {
  const readers = depth > DEEPEST_BLOCK ? [] : BLOCK_READERS;
  const views = [];
  let paragraph = [];
  const endParagraph = () => {
    if (paragraph.length) views.push(element("p", {dir: "auto"}, inline(paragraph.join("\n"))));
    paragraph = [];
  };
  for (let at = 0; at < lines.length;) {
    const block = readers.reduce((found, read) => found || read(lines, at, depth), null);
    if (block || !lines[at].trim()) endParagraph();
    else paragraph.push(lines[at].trimEnd());
    if (block) views.push(block[0]);
    at = block ? block[1] : at + 1;
  }
  endParagraph();
  return views;
}

const markdown = (text) => blocks(text.split(/\r?\n/), 0);
