// The report's style sheet. An element of class "r<i>" belongs to run i, and --run is that run's colour.
#pragma once

#include <array>
#include <string_view>

namespace shoal {

// Far enough apart for colour-blind readers, on white and on black.
constexpr std::array kRunColours = {"#2f7ed8", "#e8710a", "#12a37f", "#cc5fa8",
                                    "#8a6ee0", "#c9a100", "#d6453d", "#7d8794"};

constexpr std::string_view kReportStyle = R"css(
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1c2128; --soft: #5c6672; --rule: #e2e5ea }
@media (prefers-color-scheme: dark) {
  :root { --page: #101317; --card: #191d23; --ink: #e4e8ed; --soft: #98a2ae; --rule: #2d333b }
}
body { margin: 0 auto; padding: 24px; max-width: 1240px; background: var(--page); color: var(--ink);
  font: 14px/1.45 system-ui, sans-serif }
h1 { margin: 0 0 16px; font-size: 22px }
h2 { margin: 28px 0 10px; font-size: 16px }
figure, .card { margin: 0; padding: 14px 16px; background: var(--card); border: 1px solid var(--rule);
  border-radius: 8px; overflow-x: auto }
figcaption { margin-bottom: 8px; color: var(--soft); overflow-wrap: anywhere }
figcaption b { margin-right: 6px; color: var(--ink) }
p, summary { color: var(--soft) }
summary { margin: 12px 0; cursor: pointer }
.figures { display: grid; gap: 14px; margin-top: 14px;
  grid-template-columns: repeat(auto-fill, minmax(min(440px, 100%), 1fr)) }
svg { display: block; width: 100% }
text { fill: var(--soft); font-size: 12px }
.grid { stroke: var(--rule) }
polyline { fill: none; stroke: var(--run); stroke-width: 1.8; stroke-linejoin: round; stroke-dasharray: var(--dash) }
polygon { fill: var(--run); opacity: .16 }
circle { fill: var(--run) }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 6px 10px; text-align: left; vertical-align: top; unicode-bidi: plaintext }
tr + tr > * { border-top: 1px solid var(--rule) }
th { color: var(--soft); font-weight: 500; white-space: nowrap }
td { min-width: 8em; overflow-wrap: anywhere; white-space: pre-wrap }
.runs tr > :nth-child(n + 3) { min-width: 0; text-align: right; white-space: nowrap }
small { color: var(--soft) }
label { font-weight: 600; cursor: pointer }
input { margin: 0 8px 0 0; accent-color: var(--run); vertical-align: -2px }
.name { white-space: normal; overflow-wrap: anywhere; color: var(--ink); font-weight: 600 }
.name::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 7px;
  border-radius: 3px; background: var(--run) }
.answers { table-layout: fixed }
figure:has(.answers) { margin-top: 14px }
.load tr > * { min-width: 0; padding: 4px 0; border: 0; font-size: 12px; text-align: center; white-space: nowrap }
)css";

}  // namespace shoal
