// Limits, errors and the origin of bytes. The language itself is compared with Jinja2 in tests/python.
#include "shoal/base/json.h"
#include "shoal/jinja/from_json.h"
#include "shoal/jinja/template.h"
#include "support/errors.h"

namespace shoal::jinja {
namespace {

std::string times(std::string_view piece, int count) {
  std::string text;
  for (int i = 0; i < count; ++i) text += piece;
  return text;
}

// Bytes from outside come back between « and ».
std::string marked(std::string_view source, std::string_view x = "null", int64_t steps = kMaxSteps) {
  const Text text =
      Template(source).render({{"x", from_json(parse_json(x, "x"), Origin::foreign)}}, steps).text;
  std::string result(text.view());
  for (size_t i = text.foreign().size(); i-- > 0;) {
    result.insert(text.foreign()[i].end, "»").insert(text.foreign()[i].begin, "«");
  }
  return result;
}

TEST(Jinja, BytesKeepTheirOrigin) {
  EXPECT_EQ(marked("{{ ('<' + x | trim ~ '>') | upper }}", R"(" ab ")"), "<«AB»>");
  EXPECT_EQ(marked("{{ x.replace('b', '-') }} {{ x.split('b')[-1] }} {{ x[::-1] }}", R"("abc")"),
            "«a»-«c» «c» «cba»");
  EXPECT_EQ(marked("{{ (x | tojson)[:-1] }}", R"({"k": "a\n"})"), R"({"«k»": "«a\n»")");
  EXPECT_EQ(marked("{{ x }} {{ x | join('+') }}", R"(["a", "b"])"), "['«a»', '«b»'] «a»+«b»");
  EXPECT_EQ(
      marked("{% macro m(v) %}({{ v }}){% endmacro %}{{ '%s {}' % m(x) }}{{ '{}'.format(x) }}", R"("a")"),
      "(«a») {}«a»");
}

TEST(Jinja, ReportsWhatEachTaggedItemWrote) {
  const Value items(Items{Value(Entries(), 4), Value(Entries()), Value(Entries(), 7)});
  const Template parsed(
      "{% set a %}{% for m in x %}no{% endfor %}{% endset %}[{% for m in x %}ab{% endfor %}]");
  const std::vector<Visit> visits = parsed.render({{"x", items}}).visits;
  ASSERT_EQ(visits.size(), 2);
  EXPECT_EQ(visits[1].tag, 7);
  EXPECT_EQ(visits[1].output, (Span{.begin = 5, .end = 7}));
}

TEST(Jinja, ErrorsGiveTheLineAndTheName) {
  EXPECT_INPUT_ERROR(marked("\n\n{% include 'a' %}"), "line 3: the tag 'include' is not supported");
  EXPECT_INPUT_ERROR(marked("\n{{ 1 | wordwrap }}"), "line 2: the filter 'wordwrap' is not supported");
  EXPECT_INPUT_ERROR(marked("{{ 1 is escaped }}"), "the test 'escaped'");
  EXPECT_INPUT_ERROR(marked("{{ 'a'.zfill(3) }}"), "'zfill'");
  EXPECT_INPUT_ERROR(marked("{{ 1 | tojson(width=3) }}"), "'tojson' takes only");
  EXPECT_INPUT_ERROR(marked("{% for a in x recursive %}{% endfor %}"), "'recursive'");
  EXPECT_INPUT_ERROR(marked("\n{% if x %}\n\n"), "line 2: 'if' is never closed");
  EXPECT_INPUT_ERROR(marked("{{ 'a' +\n y.z }}"), "line 2: 'y' is undefined");
  EXPECT_INPUT_ERROR(marked("\n{{ raise_exception('No ' ~ 1) }}"), "line 2: No 1");
}

TEST(Jinja, DeepSourceIsRefused) {
  for (const char* piece : {"(", "[", "-", "a[", "f(", "1 if 1 else ", "a is b ("}) {
    EXPECT_INPUT_ERROR(marked("{{ " + times(piece, 500) + "1 }}"), "deep") << piece;
  }
  for (const char* piece : {"+1", ".a", "|d", " or 1", "[0]", " if 1", "()"}) {
    EXPECT_INPUT_ERROR(marked("{{ x" + times(piece, 500) + " }}"), "deep") << piece;
  }
  EXPECT_INPUT_ERROR(marked("{{ " + times("not ", 500) + "1 }}"), "deep");
  EXPECT_INPUT_ERROR(marked("{{ " + times("{1:", 500) + times("}", 500) + " }}"), "deep");
  EXPECT_INPUT_ERROR(marked(times("{% if 1 %}", 500)), "deep");
  EXPECT_INPUT_ERROR(marked("{% set " + times("(", 500) + " %}"), "deep");
}

TEST(Jinja, RunawayTemplatesAreStopped) {
  const auto growing = [](const std::string& start, const std::string& next) {
    return "{% set n = namespace(v=" + start + ") %}{% for i in range(999) %}{% set n.v = " + next +
           " %}{% endfor %}";
  };
  EXPECT_INPUT_ERROR(marked("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"), "deep");
  EXPECT_INPUT_ERROR(marked("{% macro f(a=f()) %}{% endmacro %}{{ f() }}"), "deep");
  EXPECT_INPUT_ERROR(marked(growing("[]", "[n.v]")), "deep");
  EXPECT_INPUT_ERROR(marked(growing("[]", "[n.v.count]")), "deep");
  EXPECT_INPUT_ERROR(marked(growing("'a'", "n.v + n.v")), "longer than 16 MiB");
  EXPECT_INPUT_ERROR(marked(growing("[]", "[n.v, n.v] if i < 99 else n.v == n.v"), "0", 9999), "steps");
  EXPECT_INPUT_ERROR(
      marked("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}", "0", 9999),
      "steps");
  EXPECT_INPUT_ERROR(marked("{{ ([[0] * 200] * 200) is lower }}", "0", 999), "steps");
  EXPECT_INPUT_ERROR(marked("{{ [1] * 2 ** 62 }}"), "repeated");
  EXPECT_INPUT_ERROR(marked("{{ 2 ** 64 }}"), "64 bits");
  EXPECT_EQ(marked(growing("0", "n") + "{{ n.v.v == n }}"), "True");
}

}  // namespace
}  // namespace shoal::jinja
