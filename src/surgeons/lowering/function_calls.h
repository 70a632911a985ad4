#pragma once

#include <map>
#include <string_view>
#include <tuple>
#include <vector>

#include "graft/model.h"

namespace graft::lowering {

/// Which nodes call which of a model's functions, and whether their bodies can replace them.
/// The checks throw `Error`.
class FunctionCalls {
 public:
  explicit FunctionCalls(const Model& model);

  /// The function that has the node's name, whether or not it is to be trusted.
  const Function* definition_of(const Node& node) const;
  /// Null also for a standard operator, and for one that graft lowers itself.
  const Function* callee_of(const Node& node) const;

  /// Refuses recursion, and an expansion beyond the limit, without making any of it.
  void check_expansion() const;
  /// Refuses a call that asks for more than the body does.
  void check_coverage(const Node& call, const Function& callee);

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;

  struct Usage {
    std::vector<std::string_view> referenced;
    /// Of attributes that the body does not read, the one value that it can have been written for.
    std::map<std::string, AttributeValue> built_in;
  };

  Usage& usage_of(const Function& function);
  void check_attribute(const Node& call, const Function& callee, const Attribute& given);

  const Model& model_;
  std::map<Key, const Function*> functions_;
  std::map<const Function*, Usage> usages_;
};

/// Inlining may add this many nodes: thirty times those of a decoder with 4,000 layers.
inline constexpr uint64_t kMostInlinedNodes = 2'000'000;

/// What a copy of the node counts for against that limit: more than 1 if it has long lists.
uint64_t weight_of(const Node& node);
[[noreturn]] void throw_too_large();

/// Such as `function local.Block`.
std::string describe(const Function& function);

/// The default of a function's attribute, if it has one.
const Attribute* default_of(const Function& function, std::string_view attribute);

}  // namespace graft::lowering
