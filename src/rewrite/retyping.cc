#include "rewrite/retyping.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <unordered_map>

#include "analysis/analysis.h"
#include "graft/recipes.h"
#include "ir/walk.h"
#include "ops/schema.h"
#include "rewrite/changes.h"
#include "rewrite/interface.h"
#include "rewrite/names.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft {
namespace {

class RetypingCommit {
 public:
  RetypingCommit(Model& model, const Retyping& retyping)
      : model_(model), names_(model_), retyping_(retyping) {
    for (const Retyping::Read& read : retyping.reads)
      dtypes_.emplace(read.source, read.source_dtype);
  }

  void apply() {
    // Reads come first, so that a copy of a constant is made from its original numbers.
    for (const Retyping::Read& read : retyping_.reads)
      if (!is_sink(*read.node)) writable(read.node)->set_input(read.slot, converted(read));
    for (const auto& [value, dtype] : retyping_.values) set_type(*writable(value), dtype);
    for (const Retyping::Read& read : retyping_.reads)
      if (is_sink(*read.node)) set_output(read);
    std::vector<Value*> leftovers = std::move(copied_);
    for (const Node* cast : retyping_.bypassed_casts) leftovers.push_back(writable(cast->output()));
    erase_unused(std::move(leftovers));
  }

 private:
  DType dtype_of(const Value* value) const { return dtypes_.at(value); }

  static void set_type(Value& value, DType dtype) {
    if (value.declared.type.dtype != DType::undefined) value.declared.type.dtype = dtype;
    if (value.initializer())
      value.graph().set_initializer(&value, recipes::cast(*value.initializer(), dtype));
    Node* node = value.producer();
    if (!node) return;
    if (node->is("Constant")) {
      node->attributes = {{"value", recipes::cast(*stored_tensor(&value), dtype)}};
    } else if (node->is("ConstantOfShape")) {
      const auto* fill = node->find<Tensor>("value");
      node->attributes = {
          {"value", fill ? recipes::cast(*fill, dtype) : Tensor::zeros(dtype, {1})}};
    } else if (node->is("DequantizeLinear")) {
      for (Attribute& attribute : node->attributes)
        if (attribute.name == "output_dtype") attribute.value = static_cast<int64_t>(dtype);
    }
  }

  Value* add_node(Node& position, OpId op, const std::vector<Value*>& inputs, Attributes attributes,
                  const std::string& name) {
    Node& node = *position.graph().make_node(op);
    for (size_t slot = 0; slot < inputs.size(); ++slot) node.set_input(slot, inputs[slot]);
    node.attributes = std::move(attributes);
    node.add_output(0)->name = names_.for_value(name);
    position.graph().insert_before(position, node);
    // A graph of nothing but custom operators has no opset for this one yet.
    constexpr int64_t kWhereNoneIsImported = 17;
    if (model_.opsets.version() == 0) model_.opsets.imports.push_back({"", kWhereNoneIsImported});
    return node.output();
  }

  Value* add_constant(Node& position, const Tensor& tensor, const std::string& name) {
    // Before IR version 4, each initializer had to be an input too.
    if (model_.ir_version < 4) return add_node(position, "Constant", {}, {{"value", tensor}}, name);
    Value* value = position.graph().make_value(names_.for_value(name));
    position.graph().set_initializer(value, tensor);
    return value;
  }

  Value* add_cast(Node& position, Value* source, DType dtype, const std::string& name) {
    return add_node(position, "Cast", {source}, {{"to", static_cast<int64_t>(dtype)}}, name);
  }

  Value* add_conversion(Node& position, const Retyping::Read& read) {
    Value* source = writable(read.source);
    const std::string name = text("{}_{}", source->name, read.dtype);
    if (read.saturates) {
      if (dtype_of(source) != DType::float32)
        source = add_cast(position, source, DType::float32, source->name + "_float");
      const Tensor lowest = Tensor::from_reals(DType::float32, {}, {-largest_finite(read.dtype)});
      source = add_node(position, "Max", {source, add_constant(position, lowest, name + "_lowest")},
                        {}, read.source->name + "_in_range");
    } else if (const auto tensor = stored_tensor(source);
               tensor && tensor->size() <= kLargestCopiedConstant && !is_sink(*read.node) &&
               recipes::can_cast(tensor->dtype(), read.dtype)) {
      copied_.push_back(source);
      return add_constant(position, recipes::cast(*tensor, read.dtype), name);
    }
    return add_cast(position, source, read.dtype, name);
  }

  // A conversion lives in the graph of its source, so one serves all branches and iterations.
  Value* converted(const Retyping::Read& read) {
    if (dtype_of(read.source) == read.dtype) return writable(read.source);
    Node& position = *enclosing_in(read.source->graph(), writable(read.node));
    Value*& known = conversions_[{read.source, read.dtype, read.saturates}];
    if (!known) known = add_conversion(position, read);
    move_before(position, known, read.source);
    return known;
  }

  static void move_before(Node& position, Value* value, const Value* source) {
    Node* node = value->producer();
    if (value == source || !node || node->precedes(position)) return;
    for (Value* input : reads_of(*node)) move_before(position, input, source);
    position.graph().insert_before(position, *node);
  }

  void set_output(const Retyping::Read& read) {
    Node& sink = *writable(read.node);
    Graph& graph = sink.graph();
    Type& declared = graph.output_declarations[read.slot].type;
    if (declared.dtype != DType::undefined) declared.dtype = read.dtype;
    Value* old = sink.input(read.slot);
    const bool is_named = !graph.parent();
    Value* value = is_named && heirs_.contains(old) ? heirs_[old] : converted(read);
    if (value != old && !heirs_.contains(old)) {
      // A graph can return only a value of its own nodes, and each under one name.
      if (!value->producer() || &value->graph() != &graph || value->is_output())
        value = add_node(sink, "Identity", {value}, {}, old->name);
      if (is_named) pass_name(*old, *value, declared);
    }
    sink.set_input(read.slot, value);
  }

  void pass_name(Value& old, Value& heir, const Type& declared) {
    heirs_[&old] = &heir;
    heir.name = std::exchange(old.name, names_.for_value(old.name + "_inner"));
    if (!old.producer() || !dtypes_.contains(&old) || old.listed_at) return;
    // ONNX's inference stops at an operator that it does not know, unless its type is recorded.
    old.declared.type = {dtype_of(&old), declared.shape};
    old.listed_at = UINT32_MAX;
  }

  Model& model_;
  Names names_;
  const Retyping& retyping_;
  std::unordered_map<const Value*, DType> dtypes_;
  std::map<std::tuple<const Value*, DType, bool>, Value*> conversions_;
  std::unordered_map<const Value*, Value*> heirs_;
  std::vector<Value*> copied_;
};

std::vector<const Node*> valid_readers(Analysis& analysis, const Retyping& retyping) {
  std::vector<const Node*> nodes;
  const Node* last = nullptr;
  for (const Retyping::Read& read : retyping.reads) {
    if (read.node == std::exchange(last, read.node) || is_sink(*read.node)) continue;
    if (!schema_violation(analysis.of(*read.node))) nodes.push_back(read.node);
  }
  return nodes;
}

}  // namespace

std::optional<Tensor> stored_tensor(const Value* value) {
  std::optional<Tensor> tensor;
  if (value->initializer() && (!value->is_input() || value->graph().model().ir_version < 4))
    tensor = *value->initializer();
  if (const Node* node = produced_by(value, "Constant")) {
    if (const auto* held = node->find<Tensor>("value")) tensor = *held;
    if (const auto* number = node->find<float>("value_float"))
      tensor = Tensor::from_reals(DType::float32, {}, {*number});
    if (const auto* list = node->find<std::vector<float>>("value_floats"))
      tensor =
          Tensor::from_reals(DType::float32, {std::ssize(*list)}, {list->begin(), list->end()});
  }
  return tensor && is_readable(*tensor) ? tensor : std::nullopt;
}

bool retype_model(Rewriter& rewriter, const std::function<Retyping(Edit&)>& stage) {
  Retyping retyping;
  const bool is_understood = surgeons::edit_model(rewriter, [&](Edit& edit) {
    edit.count_as(0);
    retyping = stage(edit);
  });
  if (!is_understood || retyping.count == 0) return is_understood;

  const std::vector<const Node*> checked = valid_readers(rewriter.analysis(), retyping);
  RetypingCommit(rewriter.model(), retyping).apply();
  rewriter.changed(retyping.count);
  for (const Node* node : checked)
    if (const auto violation = schema_violation(rewriter.analysis().of(*node));
        violation && node->is_linked())
      throw Error(text("{} cannot be given its new type: {}", *node, *violation));
  return true;
}

}  // namespace graft
