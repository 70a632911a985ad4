#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graft/surgeon.h"

namespace graft {

/// What the names in a rule's pattern stand for at one site.
struct RuleBindings {
  std::string surgeon;
  std::map<std::string, const Value*> values;
  /// A variable whose attribute is absent, and has no default, holds `std::monostate`.
  std::map<std::string, AttributeValue> attributes;
  std::map<std::string, Dim> sizes;
};

/// Has the last word on a site where all of the rule's own conditions are proved.
using RuleCondition = std::function<Outcome(Match&, const RuleBindings&)>;

/// The surgeons that pairs of ONNX functions define, in the order of the text. A mistake throws
/// `UsageError` with `origin` and the line.
std::vector<Surgeon> parse_rules(std::string_view source, const std::string& origin,
                                 const RuleCondition& condition = {});

/// The same for a file.
std::vector<Surgeon> read_rules(const std::string& path, const RuleCondition& condition = {});

}  // namespace graft
