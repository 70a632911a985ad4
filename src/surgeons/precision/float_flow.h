#pragma once

#include <cstdint>
#include <vector>

#include "analysis/analysis.h"

namespace graft::precision {

/// An input of a node, or an output of a graph, that holds a working float.
struct Read {
  const Node* node;
  size_t slot;
  /// What it holds, before any casts to a working float. This need not be a float.
  const Value* source;
  DType dtype;
};

/// Reads and results that change their type together. Mostly that is a node. A node that holds
/// graphs has a step for each value that crosses their border.
struct Step {
  enum class Kind : uint8_t {
    computes,
    /// It only picks and places elements, so it loses nothing in any type.
    moves,
    /// A value that a loop passes from one iteration to the next.
    carries,
    /// Nothing is known of the operator.
    unknown,
  };

  const Node* node;
  Kind kind = Kind::computes;
  std::vector<Read> reads = {};
  Inputs results = {};
  /// The types that it may be given. None, if it has to stay as it is.
  std::vector<DType> permitted = {};
  /// Undefined if its reads and results differ.
  DType dtype = DType::undefined;

  bool is(OpId op) const { return node->is(op); }
  bool moves() const { return kind == Kind::moves; }
};

/// Whether it is a sum of products that is spelled in a standard operator of matrices.
bool multiplies_matrices(const Step& step);

/// How the working floats flow through a model and its nested graphs, with the casts between them
/// left out.
class FloatFlow {
 public:
  explicit FloatFlow(Analysis& analysis);

  Analysis& analysis() const { return analysis_; }
  const Graph& main() const { return analysis_.model().graph(); }

  /// Each comes after those that it reads from, except where a loop closes.
  const std::vector<Step>& steps() const { return steps_; }
  size_t index_of(const Step& step) const { return static_cast<size_t>(&step - steps_.data()); }

  /// The reads that belong to no step: those that have to keep their type, such as the scales of a
  /// `Resize`; those that take any, such as that of a `Shape`; and the model's outputs.
  const std::vector<Read>& fixed_reads() const { return fixed_reads_; }
  const std::vector<Read>& free_reads() const { return free_reads_; }
  const std::vector<Read>& outputs() const { return outputs_; }
  /// The casts that were left out.
  const std::vector<const Node*>& casts() const { return casts_; }

  /// The analysis's answer, or else what the operators around the value tell.
  DType dtype(const Value* value) const;
  /// Null for an input or a constant.
  const Step* writer_of(const Value* value) const;
  std::vector<const Step*> readers_of(const Value* value) const;

 private:
  struct Links {
    const Value* source = nullptr;
    DType told = DType::undefined;
    size_t writer = SIZE_MAX;
    std::vector<size_t> readers;
  };
  struct Slot {
    const Node* node;
    size_t slot;
  };

  const Value* source_of(const Value* value) const;
  Read read_at(const Node& node, size_t slot) const;
  void tell(const Value* value, DType dtype);

  void add_graph(const Graph& graph);
  bool add_cast(const Node& node);
  void add_operator(const Node& node);
  void add_unchangeable(const Node& node, Step::Kind kind);
  bool add_branches(const Node& node);
  bool add_loop(const Node& node);
  void add_crossing(const Node& node, Step::Kind kind, const std::vector<Slot>& slots,
                    const Inputs& results);
  void add_step(Step step);
  void link_steps();
  void collect_other_reads();

  Analysis& analysis_;
  std::vector<Links> links_;
  std::vector<Step> steps_;
  std::vector<Read> fixed_reads_;
  std::vector<Read> free_reads_;
  std::vector<Read> outputs_;
  std::vector<const Node*> casts_;
};

}  // namespace graft::precision
