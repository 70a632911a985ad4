#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/version_converter.h"
#include "rewrite/callers.h"

namespace graft::lowering {

/// A node on its way into the next opset, up or down. A rule changes its operator, inputs and
/// attributes here, or gives other values in its place.
class Respelling {
 public:
  /// The code with which `finish` declines if the node is right as it stands.
  static constexpr std::string_view kUnchanged = "unchanged";

  Respelling(Rewriter& rewriter, Match& match, Edit& staged, const Callers& callers, int64_t from);

  Match& m;
  Edit& edit;
  const Node& node;

  const Value* input(size_t slot) const { return slot < inputs_.size() ? inputs_[slot] : nullptr; }
  DType dtype(size_t slot) const { return m.dtype(input(slot)); }
  /// Declines if the node lacks an input or an output that its old definition requires.
  Outcome prove_well_formed() const;
  /// Each of these three declines if it is not known.
  Outcome read_rank(size_t slot, int64_t& rank) const;
  Outcome read_dtype(size_t slot, DType& known) const;
  Outcome read_list(size_t slot, Ints& list) const;

  /// In a function's body, an attribute may have the value on which the calls agree.
  template <class T>
  std::optional<T> find(std::string_view name) {
    const AttributeValue value = attribute(name);
    return std::holds_alternative<T>(value) ? std::optional(std::get<T>(value)) : std::nullopt;
  }
  /// `find`, and then `drop`.
  template <class T>
  std::optional<T> take(std::string_view name) {
    std::optional<T> value = find<T>(name);
    drop(name);
    return value;
  }

  void become(std::string op);
  void set_input(size_t slot, const Value* value);
  void set(const std::string& name, AttributeValue value);
  void drop(std::string_view name);
  /// Declines if a later output is used.
  Outcome keep_outputs(size_t count);
  /// Stages the node as it now stands, for a rule that goes on from its first output.
  const Value* staged();
  /// These take the place of the node's outputs.
  Outcome replace_by(const Inputs& results);
  Outcome replace_by_graph(const Substitute& substitute);
  /// Has ONNX's version converter say what takes its place.
  Outcome ask_onnx();

  /// Also for a node that stays as it is.
  void remark(Fidelity fidelity, std::string code, std::string message);
  /// A decline, as the new opset has no way to say `what`.
  Outcome lacks(const std::string& what) const;

  /// Drops what the new definition lacks and the node does not use, and holds the rest to it.
  Outcome finish();

 private:
  AttributeValue attribute(std::string_view name);
  Outcome fit_attributes();
  std::vector<Type> output_types() const;

  Rewriter& rewriter_;
  const Callers& callers_;
  int64_t from_;
  std::string op_;
  Inputs inputs_;
  Attributes attributes_;
  size_t outputs_;
  /// An attribute that was read, and on which the calls of the function disagree.
  std::string disputed_;
  bool is_changed_ = false;
  bool is_replaced_ = false;
};

/// What has to be done to a node where the definition of its operator changes.
struct OpsetRule {
  std::vector<std::string_view> operators;
  /// The newer of the two opsets.
  int64_t version;
  std::function<Outcome(Respelling&)> respell;
};

/// An operator without a rule for a step means the same on both sides, wherever the node fits both
/// schemas. That was read from the specification up to this opset.
inline constexpr int64_t kNewestReviewedOpset = 29;

const std::vector<OpsetRule>& upward_rules();
const std::vector<OpsetRule>& downward_rules();

/// The reductions whose axes became an input in opset 18, five versions after those of ReduceSum.
inline const std::vector<std::string_view> kLaterReductions = {
    "ReduceL1",   "ReduceL2",  "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
    "ReduceMean", "ReduceMin", "ReduceProd",   "ReduceSumSquare"};

// Rules, and parts of rules, for both directions.

Outcome by_onnx(Respelling& r);
Outcome drop_mask_of_dropout(Respelling& r);
Outcome refuse_batched_scan(Respelling& r);
Outcome assume_no_negative_class(Respelling& r);
/// From opset 24 on a mask that is short of the keys is padded, where before it was broadcast.
Outcome fit_mask_to_keys(Respelling& r);

/// Stages the definition that ONNX gives for the operator.
Outcome by_schema_body(Match& m, Edit& edit);

}  // namespace graft::lowering
