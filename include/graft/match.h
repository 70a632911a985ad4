#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graft/model.h"
#include "graft/options.h"
#include "graft/outcome.h"
#include "graft/pattern.h"
#include "graft/text.h"

namespace graft {

class Analysis;
class Engine;

/// One way in which a pattern matched, with the facts and proofs that a rule needs.
/// It cannot change the graph. A proof succeeds only on "yes".
class Match {
 public:
  /// A value, given directly or as the `Var` that is bound to it.
  class Ref {
   public:
    // NOLINTBEGIN(google-explicit-constructor)
    Ref(Var var) : var_(var) {}
    Ref(const Value* value) : value_(value) {}
    // NOLINTEND(google-explicit-constructor)

   private:
    friend class Match;
    std::optional<Var> var_;
    const Value* value_ = nullptr;
  };

  struct Binding {
    const Value* value = nullptr;
    const Node* node = nullptr;
  };

  Match(Engine& engine, const Node& root, std::vector<Binding> bindings = {})
      : engine_(engine), root_(root), bindings_(std::move(bindings)) {}

  /// Null for a `Var` that is unbound.
  const Value* operator[](Ref ref) const {
    return ref.var_ ? bindings_[ref.var_->index].value : ref.value_;
  }
  /// The node that an operator of the pattern matched.
  const Node& node(Var op) const { return *bindings_[op.index].node; }
  const Node& root() const { return root_; }
  /// The first input slot of `reader` that holds `operand`.
  size_t slot_of(Ref operand, Var reader) const;

  const Options& options() const;
  /// Whether only exact rewrites are permitted. A rule that has an exact form then picks it.
  bool exact() const;
  /// The short name of the execution provider that the model is for; empty if none was named.
  const std::string& provider() const;
  int64_t opset() const { return root_.graph().opsets().version(); }

  /// These also answer for values that an edit has staged.
  const Type& type(Ref ref) const;
  DType dtype(Ref ref) const { return type(ref).dtype; }
  /// Null if even the rank is unknown.
  const Shape* shape(Ref ref) const;
  /// Null unless the value is proved constant.
  const Tensor* constant(Ref ref) const;
  /// The number in a one-element constant.
  std::optional<double> scalar(Ref ref) const;
  /// The name and type: `"x" (float[B,S,64])`.
  std::string describe(Ref ref) const;
  Analysis& analysis() const;

  template <class... Args>
  Outcome decline(std::string code, Format<Args...> format, const Args&... arguments) const {
    return Outcome::declined(std::move(code), text<Args...>(format, arguments...));
  }

  /// Graph outputs and reads from nested graphs count as uses. Declines as "used-elsewhere".
  Outcome prove_single_use(Ref ref);
  /// Every node that the pattern matched, but for the root, serves only the others.
  Outcome prove_self_contained();
  /// `spec` is such as "[..., S, 3*H]": numbers, `_` for any size, and names. A name is bound
  /// where it first stands alone, and holds for this match. Declines as "shape-mismatch" or
  /// "unproven".
  Outcome prove_shape(Ref ref, std::string_view spec);
  /// A size that `prove_shape` or `bind` has named.
  const Dim& dim(const std::string& name) const { return dims_.at(name); }
  void bind(const std::string& name, const Dim& size) { dims_.insert_or_assign(name, size); }
  /// Declines as "dtype" or "unproven".
  Outcome prove_dtype(Ref ref, const std::vector<DType>& permitted);
  Outcome prove_same_dtype(Ref ref, Ref like);
  /// Declines as "not-constant".
  Outcome prove_constant(Ref ref);
  /// A one-element constant that is `expected` as nearly as its dtype allows, and whose rank does
  /// not raise that of `data`. Declines as "wrong-constant", "shape-mismatch" or "unproven".
  Outcome prove_number(Ref ref, double expected, Ref data);
  /// Broadcasting `ref` against `data` leaves the shape of `data`.
  Outcome prove_broadcasts_into(Ref ref, Ref data);
  /// `axis` of `data`, counted from either end, is its last. Declines as "axis" or "unproven".
  Outcome prove_last_axis(int64_t axis, Ref data);
  /// Declines as "unknown-attribute".
  Outcome prove_attributes_among(const Node& node,
                                 std::initializer_list<std::string_view> understood);
  /// The outputs of `node` from that slot on are not used. Declines as "extra-output".
  Outcome prove_outputs_unused(const Node& node, size_t first_slot);

  /// How many proofs have succeeded. Of a site's declines, the one that got furthest is reported.
  int progress() const { return progress_; }

 private:
  Outcome proved();
  Outcome unproven(Ref ref, std::string_view needed) const;

  Engine& engine_;
  const Node& root_;
  std::vector<Binding> bindings_;
  std::map<std::string, Dim> dims_;
  int progress_ = 0;
};

}  // namespace graft
