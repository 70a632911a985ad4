#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graft/model.h"
#include "graft/outcome.h"
#include "graft/report.h"

namespace graft {

class Analysis;
class Engine;

/// A change to the graph, staged beside it. If the rule succeeds the engine checks the edit and
/// commits it, and sees to names, metadata, imports, order and dead nodes. If not, it is dropped.
class Edit {
 public:
  Edit(Engine& engine, Node& root) : engine_(engine), root_(root) {}
  Edit(const Edit&) = delete;
  Edit& operator=(const Edit&) = delete;
  ~Edit();

  /// A node with one output. If an edit has already made the very same one, that is returned,
  /// so what all layers need is built once.
  const Value* op(OpId op, const Inputs& inputs, Attributes attributes = {});
  /// A node with an output in each slot that is true.
  const Node& node(OpId op, const Inputs& inputs, Attributes attributes,
                   const std::vector<bool>& outputs);
  /// `original` with other inputs. `changes` are set among its attributes; an empty one removes.
  const Node& copy_of(const Node& original, const Inputs& inputs, const Attributes& changes = {});

  /// Equal constants are shared. `name` is a hint.
  const Value* constant(const Tensor& tensor, const std::string& name = "const");
  /// A rank-1 int64 constant.
  const Value* ints(const Ints& elements);
  /// A rank-0 constant.
  const Value* scalar(DType dtype, double number);

  /// Every use of `original` is to read `replacement`, which may be staged or already there.
  Outcome replace(const Value* original, const Value* replacement);
  /// Output by output.
  Outcome replace(const Node& original, const Node& replacement);

  /// The rewrite holds only if run-time inputs meet this condition.
  void assume(std::string code, std::string message);
  /// The rewrite changes numbers by design.
  void approximate(std::string code, std::string message);
  /// The rewrite is exact, but the kernel refuses some inputs with an error.
  void note_limit(std::string code, std::string message);

  const Graph& graph() const { return root_.graph(); }
  int64_t opset() const { return graph().opsets().version(); }
  Analysis& analysis() const;

 private:
  friend class Commit;

  Engine& engine_;
  Node& root_;
  std::vector<Node*> nodes_;
  /// With the hints for their names.
  std::vector<std::pair<Value*, std::string>> constants_;
  std::vector<std::pair<Value*, Value*>> replacements_;
  std::vector<Remark> remarks_;
  /// The keys under which this edit's nodes are offered for reuse.
  std::vector<std::string> shared_;
};

}  // namespace graft
