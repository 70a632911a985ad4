#include <algorithm>
#include <array>

#include "base/strings.h"
#include "report/digest.h"
#include "report/drawing.h"
#include "report/page_style.h"
#include "report/render.h"
#include "report/rounding.h"

namespace graft {
namespace {

constexpr size_t kMostOperatorsShown = 12;
constexpr ptrdiff_t kMostNewFirst = 5;

using Surgeons = std::vector<SurgeonReport>;

Markup tag(std::string_view word) { return html(R"(<span class="tag {0}">{0}</span>)", word); }

// Nothing, if there are no rows.
Markup table(std::string_view title, const Markup& heading, const Markup& rows) {
  if (rows.source().empty()) return {};
  return html("<section><h3>{}</h3><table>{}{}</table></section>\n", title, heading, rows);
}

Markup figure(std::string_view caption, const std::string& value, const std::string& detail) {
  return html(R"(<div><h4>{}</h4><b>{}</b><span class="soft">{}</span></div>)", caption, value,
              detail);
}

Fidelity fidelity_of(const SurgeonReport& surgeon) {
  Fidelity weakest = Fidelity::exact;
  for (const Remark& remark : surgeon.remarks) weakest = std::max(weakest, remark.fidelity);
  return weakest;
}

Markup verification_figure(const ModelReport& model) {
  const Coverage coverage = coverage_of(model);
  if (!coverage.whole) return figure("Verified", "Not run", "--verify checks each rewrite");
  std::string detail = counted(coverage.regions_run, "region");
  if (coverage.whole->verdict == Check::Verdict::same) detail += " and the whole model";
  if (coverage.approximate > 0) detail += text(", {} approximate", coverage.approximate);
  if (coverage.unchecked > 0) detail += text(", {} unchecked", coverage.unchecked);
  return figure("Verified", text("{} of {}", coverage.same, coverage.whole->sites), detail);
}

Markup figures(const ModelReport& model, const Surgeons& surgeons) {
  size_t applied = 0, declined = 0, conditions = 0;
  Fidelity weakest = Fidelity::exact;
  for (const SurgeonReport& surgeon : surgeons) {
    applied += surgeon.applied;
    declined += surgeon.declines.size();
    for (const Remark& remark : surgeon.remarks) conditions += remark.fidelity != Fidelity::exact;
    weakest = std::max(weakest, fidelity_of(surgeon));
  }
  constexpr std::array kFidelities = {"Exact", "Assumes", "Approximate"};
  return html(
      R"(<div class="figures">{}{}{}{}</div>)",
      figure("Nodes", text("{} → {}", total(model.operators_before), total(model.operators_after)),
             text("{} → {} kinds of operator", model.operators_before.size(),
                  model.operators_after.size())),
      figure("Rewrites", std::to_string(applied), counted(declined, "site") + " declined"),
      figure(
          "Fidelity", kFidelities.at(static_cast<size_t>(weakest)),
          conditions == 0 ? "the same up to rounding" : counted(conditions, "caveat") + " below"),
      verification_figure(model));
}

Markup operator_chart(const ModelReport& model) {
  struct Counts {
    std::string op;
    int64_t before = 0;
    int64_t after = 0;
  };
  std::map<std::string, Counts> by_name;
  for (const auto& [op, count] : model.operators_before)
    by_name[op].before = static_cast<int64_t>(count);
  for (const auto& [op, count] : model.operators_after)
    by_name[op].after = static_cast<int64_t>(count);
  std::vector<Counts> operators;
  int64_t most = 1;
  for (const auto& [op, counts] : by_name) {
    operators.push_back({op, counts.before, counts.after});
    most = std::max({most, counts.before, counts.after});
  }
  // A few of those that the surgery brought in come first, and then those that it changed most.
  std::ranges::sort(operators, {}, [](const Counts& counts) {
    return std::tuple(-std::abs(counts.after - counts.before), -counts.after,
                      std::string_view(counts.op));
  });
  auto front = operators.begin();
  for (auto at = front; at != operators.end() && front - operators.begin() < kMostNewFirst; ++at)
    if (at->before == 0) std::rotate(front++, at, at + 1);

  Markup shown, folded;
  const auto percent = [&](int64_t count) {
    return 100.0 * static_cast<double>(count) / static_cast<double>(most);
  };
  for (size_t i = 0; i < operators.size(); ++i) {
    const auto& [op, before, after] = operators[i];
    (i < kMostOperatorsShown ? shown : folded) +=
        html(R"(<tr><td class="word" title="{}"><code>{}</code><td class="bars">)"
             R"(<i style="width:{:.1f}%"></i><i style="width:{:.1f}%"></i>)"
             R"(<td class="number"><span class="soft">{} →</span> {})",
             op, op.substr(op.rfind('.') + 1), percent(before), percent(after), before, after);
  }
  if (operators.size() > kMostOperatorsShown)
    folded = html(R"(<details><summary>{} more</summary><table class="chart">{}</table></details>)",
                  operators.size() - kMostOperatorsShown, folded);
  return html(R"(<section><h3>Operators<small><i class="key"></i>before<i class="key after"></i>)"
              R"(after</small></h3><table class="chart">{}</table>{}</section>)",
              shown, folded);
}

Markup surgeon_table(const Surgeons& surgeons) {
  Markup rows;
  std::vector<std::string> idle;
  for (const SurgeonReport& surgeon : surgeons) {
    if (surgeon.applied == 0 && surgeon.declines.empty()) {
      idle.push_back(surgeon.name);
      continue;
    }
    rows += html(R"(<tr><td>{}<td class="number">{}<td class="number">{}<td class="number">{})",
                 surgeon.name, surgeon.applied, surgeon.declines.size(),
                 surgeon.applied > 0 ? tag(to_string(fidelity_of(surgeon))) : Markup());
  }
  if (!idle.empty())
    rows += html(R"(<tr><td class="soft" colspan="4">Nothing matched {}.)", join(idle));
  return table("Surgeons",
               html(R"(<tr><th>Surgeon<th class="number">Applied<th class="number">Declined)"
                    R"(<th class="number">Fidelity)"),
               rows);
}

Markup remark_table(const Surgeons& surgeons) {
  Markup rows;
  for (const SurgeonReport& surgeon : surgeons)
    for (const Remark& remark : surgeon.remarks)
      rows += html(R"(<tr><td>{}<td class="word">{}<td>{} <code class="soft">{}</code>)"
                   R"(<td class="number">{})",
                   tag(kind_of(remark)), surgeon.name, remark.message, remark.code,
                   counted(remark.sites, "site"));
  return table("Assumptions and limits", {}, rows);
}

Markup warning_table(const std::vector<std::string>& warnings) {
  Markup rows;
  for (const std::string& warning : warnings)
    rows += html("<tr><td>{} {}", tag("warning"), warning);
  return table("Warnings", {}, rows);
}

Markup decline_table(const Surgeons& surgeons) {
  Markup rows;
  for (const SurgeonReport& surgeon : surgeons)
    for (const DeclineGroup& group : grouped(surgeon.declines))
      rows += html(R"(<tr><td>{}<td class="word">{}<br><code class="soft">{}</code>)"
                   R"(<td><code>{} {}</code><br>{}<td class="number">{})",
                   tag(group.kind()), surgeon.name, group.first.code, group.first.op,
                   group.first.site, group.first.message, counted(group.count, "site"));
  return table("Left as it was", {}, rows);
}

// A surgeon's checks with one verdict share a row, which shows the worst of them.
Markup check_table(const ModelReport& model) {
  struct Row {
    const Check* worst;
    size_t sites;
    size_t checks;
  };
  std::vector<Row> merged;
  for (const Check& check : model.checks) {
    auto row = std::ranges::find_if(merged, [&](const Row& known) {
      return known.worst->surgeon == check.surgeon && known.worst->verdict == check.verdict;
    });
    if (row == merged.end()) row = merged.insert(row, {&check, 0, 0});
    if (check.error * row->worst->tolerance > row->worst->error * check.tolerance)
      row->worst = &check;
    row->sites += check.sites;
    ++row->checks;
  }
  Markup rows;
  for (const auto& [check, sites, checks] : merged) {
    const bool ran = check->verdict != Check::Verdict::not_run;
    rows += html(R"(<tr><td>{}<td class="word">{}<td class="soft">{}<td class="number">{})"
                 R"(<td class="number">{}<td class="number">{}<td class="number soft">{})",
                 tag(to_string(check->verdict)),
                 check->surgeon.empty() ? "Whole model" : check->surgeon, ran ? "" : check->message,
                 sites, ran ? checks : 0, ran ? text("{:.1e}", check->error) : "",
                 ran ? text("{:.1e}", check->tolerance) : "");
  }
  Markup notes;
  for (const std::string& note : verification_notes(model)) notes += html("<div>{}</div>", note);
  if (!notes.source().empty()) rows += html(R"(<tr><td class="soft" colspan="7">{})", notes);
  return table("Verification",
               html(R"(<tr><th>Result<th>Of<th><th class="number">Rewrites<th class="number">)"
                    R"(Checks<th class="number">Error<th class="number">Tolerance)"),
               rows);
}

Markup side(const std::vector<Example::Step>& steps, std::string_view otherwise) {
  return steps.empty() ? html(R"(<p class="soft">{}</p>)", otherwise) : draw(steps);
}

Markup examples(const Surgeons& surgeons) {
  Markup fusions, others;
  size_t other_count = 0;
  for (const SurgeonReport& surgeon : surgeons) {
    for (const auto& [site, before, after] : surgeon.examples) {
      other_count += after.empty();
      (after.empty() ? others : fusions) += html(
          R"(<section><h3>{}<code>{}</code></h3><div class="sides"><div><h4>Before</h4>{}</div>)"
          R"(<div class="after"><h4>After</h4>{}</div></div></section>)"
          "\n",
          surgeon.name, site, side(before, "No node was removed."),
          side(after, "No new node: a constant or an existing value takes its place."));
    }
  }
  if (other_count > 0)
    fusions += html("<details><summary>{} that only removed nodes</summary>{}</details>",
                    counted(other_count, "example"), others);
  return fusions;
}

Markup model_part(const ModelReport& model) {
  const Surgeons surgeons = merged_surgeons(model);
  return html(R"({}{}<div class="pair">{}{}</div>{}{}{}{}{}{})",
              model.component.empty() ? Markup() : html("<h2>{}</h2>", model.component),
              figures(model, surgeons), operator_chart(model), surgeon_table(surgeons),
              rounding_section(model), warning_table(model.warnings), remark_table(surgeons),
              check_table(model), decline_table(surgeons), examples(surgeons));
}

}  // namespace

std::string to_html(const Report& report) {
  Markup differences;
  for (const std::string& difference : report.differences)
    differences += html("<tr><td>{}", difference);
  Markup models = table("Differences from Olive", {}, differences);
  for (const ModelReport& model : report.models) models += model_part(model);
  const std::string title = text("{}{}", report.input.empty() ? "model" : report.input,
                                 report.target.empty() ? "" : " for " + report.target);
  const std::string result =
      report.files_written.empty()
          ? "Nothing was written."
          : text("Wrote {} ({}).", report.output, format_bytes(report.bytes_written));
  return html(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>graft: {0}</title>
<style>{1}</style>
<header><p class="brand">graft report</p><h1>{0}</h1><p class="soft">{2}</p></header>
<main>{3}{4}</main>
</html>
)",
              title, Markup::trusted(std::string(kPageStyle)), result,
              warning_table(report.warnings), models)
      .source();
}

}  // namespace graft
