#include "report/rounding.h"

#include <algorithm>
#include <map>

#include "base/strings.h"
#include "report/digest.h"

namespace graft {
namespace {

using Weights = std::vector<RoundedWeight>;

// Calibration moves the numbers of a weight further, so that its results move less.
double telling_error(const RoundedWeight& weight) {
  return weight.output_error.value_or(weight.error);
}

std::string error_of(const RoundedWeight& weight) {
  return text("{:.1f}%{}", 100 * telling_error(weight),
              weight.output_error ? " in its results" : "");
}

std::vector<const RoundedWeight*> worst_of(const Weights& weights, size_t count) {
  std::vector<const RoundedWeight*> all;
  for (const RoundedWeight& weight : weights) all.push_back(&weight);
  std::ranges::sort(
      all, {}, [](const RoundedWeight* each) { return std::pair(-telling_error(*each), each); });
  all.resize(std::min(count, all.size()));
  return all;
}

std::string bits_of(const Weights& weights) {
  std::map<int, size_t> counts;
  double bytes = 0, elements = 0;
  for (const RoundedWeight& weight : weights) {
    ++counts[weight.bits];
    bytes += static_cast<double>(weight.bytes_after);
    elements += static_cast<double>(weight.elements);
  }
  std::vector<std::string> parts;
  for (const auto& [bits, count] : counts)
    parts.push_back(
        text("{} at {} bits", parts.empty() ? counted(count, "weight") : text("{}", count), bits));
  return text("{}; with their scales, {:.2f} bits a number", join(parts, " and "),
              8 * bytes / elements);
}

Markup error_plot(const Weights& weights) {
  constexpr double kLeft = 44, kWidth = 1060, kTop = 8, kHeight = 150;
  const double most = std::max(telling_error(*worst_of(weights, 1).front()), 1e-3);
  Markup marks;
  for (const double share : {0.0, 0.5, 1.0})
    marks += html(R"(<path d="M{0} {1}h{2}"/><text x="{3}" y="{4}">{5:.1f}%</text>)", kLeft,
                  kTop + kHeight * (1 - share), kWidth, kLeft - 6, kTop + kHeight * (1 - share) + 3,
                  100 * most * share);
  const double step = kWidth / static_cast<double>(weights.size());
  double left = kLeft;
  for (const RoundedWeight& weight : weights) {
    const double height = std::max(kHeight * telling_error(weight) / most, 1.0);
    marks += html(R"(<rect class="{}" x="{:.2f}" y="{:.1f}" width="{:.2f}" height="{:.1f}">)"
                  "<title>{}: {}, {} bits in blocks of {}</title></rect>",
                  weight.bits == 8 ? "eight" : "four", left, kTop + kHeight - height, 0.8 * step,
                  height, weight.name, error_of(weight), weight.bits, weight.block_size);
    left += step;
  }
  return html(
      R"(<svg class="errors" viewBox="0 0 {} {}" role="img" aria-label="Error by layer">{}</svg>)",
      kLeft + kWidth, 2 * kTop + kHeight, marks);
}

}  // namespace

bool changes_precision(const ModelReport& model) {
  const uint64_t larger = std::max(model.weight_bytes_before, model.weight_bytes_after);
  const uint64_t smaller = std::min(model.weight_bytes_before, model.weight_bytes_after);
  constexpr uint64_t kNotable = 1'000'000;
  const auto rounds = [](const SurgeonReport& surgeon) { return !surgeon.weights.empty(); };
  return std::ranges::any_of(model.surgeons, rounds) || larger - smaller > kNotable + larger / 20;
}

std::string rounding_lines(const Weights& weights) {
  constexpr size_t kWorstInSummary = 3;
  if (weights.empty()) return {};
  std::string lines = text("    {}\n", bits_of(weights));
  const char* heading = "largest errors:";
  for (const RoundedWeight* weight : worst_of(weights, kWorstInSummary))
    lines += text("    {:<15} {} off by {}\n", std::exchange(heading, ""), quote(weight->name),
                  error_of(*weight));
  return lines;
}

Markup rounding_section(const ModelReport& model) {
  constexpr size_t kWorstOnPage = 8;
  Weights weights;
  for (const SurgeonReport& surgeon : model.surgeons)
    std::ranges::copy(surgeon.weights, std::back_inserter(weights));
  if (weights.empty()) return {};
  Markup rows;
  for (const RoundedWeight* weight : worst_of(weights, kWorstOnPage))
    rows += html(R"(<tr><td><code>{}</code><td class="number">{}<td class="number">{})"
                 R"(<td class="number">{}<td class="number">{})",
                 weight->name, weight->bits, weight->block_size, format_bytes(weight->bytes_after),
                 error_of(*weight));
  return html(
      R"(<section><h3>Error by layer<small><i class="key after"></i>4 bits<i class="key eight">)"
      R"(</i>8 bits</small></h3><p class="soft">{} → {}. {}. The first layer is on the left.</p>{})"
      R"(<table><tr><th>Largest errors<th class="number">Bits<th class="number">Block)"
      R"(<th class="number">Size<th class="number">Error{}</table></section>)",
      format_bytes(model.weight_bytes_before), format_bytes(model.weight_bytes_after),
      bits_of(weights), error_plot(weights), rows);
}

}  // namespace graft
