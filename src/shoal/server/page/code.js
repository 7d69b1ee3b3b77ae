// A block of code, as a view. One rough rule colours all the languages that it knows.
const COMMENT_STYLES = [
  [/^(py(thon)?|(ba|z)?sh|shell|ruby|r|perl|ya?ml|toml|cmake|dockerfile)$/, /(?<!\S)#.*/],
  [/^(c|cpp|c\+\+|c#|csharp|cuda|go|java|kotlin|swift|rust|php|json|[jt]sx?|(java|type)script)$/,
    /\/\/.*|\/\*[^]*?(?:\*\/|$)/],
  [/^(sql|lua)$/, /--.*/],
];
const STRING = /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n]){0,200}'/;
const KEYWORDS = new Set(`and as async auto await bool break case catch class const continue def do done
  double elif else enum except export false False fi finally float fn for from func function if impl import in
  int interface lambda let mut namespace new nil None not null or package private pub public raise return
  static struct switch then throw true True try use using var void while with yield AND AS BY CREATE DELETE
  DESC FROM GROUP HAVING IN INSERT INTO JOIN LEFT LIMIT NOT NULL ON OR ORDER SELECT SET TABLE UPDATE VALUES
  WHERE WITH`.split(/\s+/));
const LONGEST_COLOURED_CODE = 30000;

function coloured(code, language) {
  const [, comment] = COMMENT_STYLES.find(([names]) => names.test(language.toLowerCase())) ?? [];
  if (!comment || code.length > LONGEST_COLOURED_CODE) return [code];
  const tokens = new RegExp(`(${comment.source})|(${STRING.source})|(\\d[\\w.]*)|\\w+|[^]`, "g");
  return joined(Array.from(code.matchAll(tokens), ([token, isComment, isString, isNumber]) => {
    const kind = isComment ? "comment" : isString ? "string" : isNumber ? "number"
      : KEYWORDS.has(token) && "keyword";
    return kind ? element("span", {class: kind}, [token]) : token;
  }));
}

function codeBlock(code, language) {
  return div("code", [
    div("caption", [element("span", {}, [language.slice(0, 24)]), copyButton("Copy code", code)]),
    element("pre", {}, [element("code", {}, coloured(code, language))]),
  ]);
}
