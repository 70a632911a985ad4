#include "analysis/flags.h"

#include <algorithm>
#include <array>

#include "graft/text.h"
#include "ir/walk.h"

namespace graft {
namespace {

constexpr auto kFlags = std::to_array<std::string_view>({"allowzero",
                                                         "causal",
                                                         "channels_last",
                                                         "do_rotary",
                                                         "exclusive",
                                                         "fmod",
                                                         "interleaved",
                                                         "is_causal",
                                                         "is_packed_batching",
                                                         "keepdims",
                                                         "largest",
                                                         "noop_with_empty_axes",
                                                         "normalize_routing_weights",
                                                         "reverse",
                                                         "rotary_interleaved",
                                                         "saturate",
                                                         "smooth_softmax",
                                                         "sorted",
                                                         "unidirectional",
                                                         "upper"});

bool is_unclear(const Node& node, const Attribute& attribute) {
  const auto* number = std::get_if<int64_t>(&attribute.value);
  if (!number || *number == 0 || *number == 1) return false;
  // This one has -1 for its default.
  if (attribute.name == "smooth_softmax" && *number == -1) return false;
  return (node.op().domain.empty() || node.op().domain == kMicrosoftDomain) &&
         std::ranges::count(kFlags, attribute.name) > 0;
}

}  // namespace

Outcome check_flags(const Node& node) {
  for (const Attribute& attribute : node.attributes)
    if (is_unclear(node, attribute))
      return Outcome::declined(
          "unclear-flag", text("{} has {} = {}, which runtimes read differently; make it 0 or 1",
                               node, attribute.name, node.int_or(attribute.name, 0)));
  return Outcome::ok();
}

Outcome check_flags(const Model& model) {
  for (const Graph* graph : all_graphs(model))
    for (const Node* node : graph->nodes()) GRAFT_TRY(check_flags(*node));
  return Outcome::ok();
}

}  // namespace graft
