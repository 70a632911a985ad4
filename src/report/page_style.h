#pragma once

#include <string_view>

namespace graft {

inline constexpr std::string_view kPageStyle = R"css(
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1b2230; --soft: #667085; --line: #e3e6ec;
  --old: #b4bccb; --old-fill: #f1f3f7; --new: #0f8a6c; --new-fill: #e2f5ee;
  --warn: #9a5b00; --warn-fill: #fdf1da; --info: #3556b8; --info-fill: #e7edfc;
  --mono: ui-monospace, SFMono-Regular, Menlo, Consolas, "DejaVu Sans Mono", monospace;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #11151c; --card: #1a2029; --ink: #e6e9ef; --soft: #97a1b3; --line: #2b3441;
    --old: #5c687c; --old-fill: #232b37; --new: #3fc9a2; --new-fill: #15372f;
    --warn: #f0b85a; --warn-fill: #3b2e14; --info: #94b0ff; --info-fill: #1f2c4f;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 28px 24px 48px; max-width: 1200px; background: var(--page);
  color: var(--ink); font: 14px/1.5 system-ui, -apple-system, "Segoe UI", sans-serif;
}
h1, h2, h3, h4, p { margin: 0; }
h1, h2, td, p { overflow-wrap: anywhere; }
h1 { font-size: 24px; letter-spacing: -.01em; }
h2 { margin-top: 32px; font-size: 18px; }
h3 { margin-bottom: 10px; font-size: 15px; }
h3 small, h3 code { margin-left: 8px; color: var(--soft); font-weight: 400; }
h4, th, .brand { color: var(--soft); font-size: 11px; letter-spacing: .07em; text-transform: uppercase; }
.brand { color: var(--new); font-weight: 700; }
.soft { color: var(--soft); }
code { font: 12px var(--mono); }
section, .figures div {
  min-width: 0; padding: 16px 20px; background: var(--card);
  border: 1px solid var(--line); border-radius: 10px;
}
section, .figures { margin-top: 14px; }
.figures { display: grid; gap: 14px; grid-template-columns: repeat(auto-fit, minmax(190px, 1fr)); }
.figures b { display: block; font-size: 24px; letter-spacing: -.01em; }
.pair { display: grid; gap: 0 14px; grid-template-columns: repeat(auto-fit, minmax(min(440px, 100%), 1fr)); }
table { width: 100%; border-collapse: collapse; }
th { text-align: left; font-weight: 600; }
th, td { padding: 5px 14px 5px 0; vertical-align: baseline; }
tr + tr td { border-top: 1px solid var(--line); }
tr > :last-child { padding-right: 0; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.word { white-space: nowrap; }
.tag {
  padding: 2px 9px; border-radius: 10px; background: var(--old-fill); color: var(--soft);
  font-size: 12px; font-weight: 600; white-space: nowrap;
}
.tag.same, .tag.exact { background: var(--new-fill); color: var(--new); }
.tag.assumes, .tag.approximate, .tag.not-run, .tag.warning { background: var(--warn-fill); color: var(--warn); }
.tag.limit, .tag.unproven { background: var(--info-fill); color: var(--info); }
.chart td { padding-block: 3px; border: 0 !important; vertical-align: middle; }
.chart .bars { width: 55%; }
.bars i, .key { display: block; height: 6px; margin: 1px 0; border-radius: 3px; background: var(--old); }
.bars i + i, .key.after { background: var(--new); }
.key { display: inline-block; width: 16px; margin: 0 5px 1px 8px; }
summary { margin-top: 8px; color: var(--soft); cursor: pointer; }
.sides { display: flex; flex-wrap: wrap; gap: 12px; }
.sides > div {
  flex: 1 1 auto; min-width: 30%; padding: 12px; text-align: center;
  border: 1px solid var(--line); border-radius: 8px;
}
.sides h4 { margin-bottom: 10px; }
svg { max-width: 100%; }
svg path { fill: none; stroke: var(--old); stroke-width: 1.3; }
svg text { fill: var(--ink); font: 12px var(--mono); text-anchor: middle; }
svg .detail { fill: var(--soft); font-size: 10px; }
.value rect { fill: var(--card); stroke: var(--old); stroke-dasharray: 3 2; }
.value text { fill: var(--soft); }
.step rect { fill: var(--old-fill); stroke: var(--old); }
.after .step rect { fill: var(--new-fill); stroke: var(--new); }
.errors rect { fill: var(--new); }
.errors .eight { fill: var(--info); }
.errors text { fill: var(--soft); font-size: 10px; text-anchor: end; }
.key.eight { background: var(--info); }
)css";

}  // namespace graft
