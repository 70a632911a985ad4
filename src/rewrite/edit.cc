#include "graft/edit.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/operators.h"
#include "rewrite/engine.h"
#include "tensor/storage.h"

namespace graft {
namespace {

// Up to this size constants are shared by content, and stay in the graph that reads them, where
// other tools' shape inference can see them.
constexpr uint64_t kSmallConstantBytes = 256;

// Rules see the graph as const; it is the engine's to change.
Value* writable(const Value* value) { return const_cast<Value*>(value); }

std::string key_of(const Tensor& tensor) {
  const bool small = tensor.byte_size() <= kSmallConstantBytes || !is_readable(tensor);
  return text("{}{}{}", tensor.dtype(), tensor.shape(),
              small ? content_digest(tensor) : tensor.storage()->identity());
}

// Empty if the node should not be shared.
std::string key_of(OpId op, const Inputs& inputs, const Attributes& attributes) {
  if (may_be_random(op)) return {};
  std::string key = text("{}.{}(", op.domain, op.type);
  for (const Value* input : inputs) key += (input ? std::to_string(input->id()) : "") + ",";
  for (const auto& [name, value, reference, carried] : attributes) {
    key += text("){}:{}=", name, value.index());
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      key += std::to_string(*integer);
    } else if (const auto* real = std::get_if<float>(&value)) {
      key += text("{}", *real);
    } else if (const auto* word = std::get_if<std::string>(&value)) {
      key += quote(*word);
    } else if (const auto* list = std::get_if<Ints>(&value)) {
      key += to_string(*list);
    } else if (const auto* tensor = std::get_if<Tensor>(&value)) {
      key += key_of(*tensor);
    } else {
      return {};
    }
  }
  return key;
}

}  // namespace

Edit::~Edit() {
  for (const auto& [value, hint] : constants_)
    if (value->uses().empty()) Graph::remove_initializer(value);
  auto& shared = engine_.shared_values(root_.graph());
  for (const std::string& key : shared_)
    if (const auto found = shared.find(key);
        found != shared.end() && !found->second->producer()->is_linked())
      shared.erase(found);
}

Analysis& Edit::analysis() const { return engine_.analysis(); }

const Node& Edit::node(OpId op, const Inputs& inputs, Attributes attributes,
                       const std::vector<bool>& outputs) {
  Node& staged = *nodes_.emplace_back(root_.graph().make_node(op));
  staged.attributes = std::move(attributes);
  // Trailing omissions are left off.
  for (size_t slot = 0; slot < inputs.size(); ++slot)
    if (inputs[slot]) staged.set_input(slot, writable(inputs[slot]));
  for (size_t slot = 0; slot < outputs.size(); ++slot)
    if (outputs[slot]) staged.add_output(slot);
  return staged;
}

const Value* Edit::op(OpId op, const Inputs& inputs, Attributes attributes) {
  std::string key = key_of(op, inputs, attributes);
  if (key.empty()) return node(op, inputs, std::move(attributes), {true}).output();
  Value*& known = engine_.shared_values(root_.graph())[key];
  const bool usable =
      known && known->producer() != &root_ &&
      (known->producer()->is_linked() || std::ranges::find(shared_, key) != shared_.end());
  if (!usable) {
    known = writable(node(op, inputs, std::move(attributes), {true}).output());
    shared_.push_back(std::move(key));
  }
  return known;
}

const Node& Edit::copy_of(const Node& original, const Inputs& inputs, const Attributes& changes) {
  Attributes attributes = original.attributes;
  for (const Attribute& change : changes) {
    std::erase_if(attributes, [&](const Attribute& old) { return old.name == change.name; });
    if (!std::holds_alternative<std::monostate>(change.value)) attributes.push_back(change);
  }
  if (!original.subgraphs().empty())
    throw Error(text("{} holds graphs, and cannot be copied", original));
  std::vector<bool> outputs(original.output_count());
  for (size_t slot = 0; slot < outputs.size(); ++slot)
    outputs[slot] = original.output(slot) != nullptr;
  return node(original.op(), inputs, std::move(attributes), outputs);
}

const Value* Edit::constant(const Tensor& tensor, const std::string& name) {
  Model& model = root_.graph().model();
  // A function has no initializers, and before IR version 4 each had to be an input too.
  if (is_in_function(graph()) || model.ir_version < 4)
    return op("Constant", {}, {{"value", tensor}});
  // A weight that two branches need is stored once.
  Graph& home = tensor.byte_size() <= kSmallConstantBytes ? root_.graph() : model.graph();
  Value*& known = engine_.shared_values(home)[key_of(tensor)];
  if (!known || !known->initializer()) {
    known = constants_.emplace_back(home.make_value({}), name).first;
    // A new tensor follows the model's way of storing weights, whatever it was made from.
    home.set_initializer(known, is_readable(tensor) ? tensor.reshaped(tensor.shape()) : tensor);
  }
  return known;
}

const Value* Edit::ints(const Ints& elements) {
  return constant(Tensor::from_ints(DType::int64, {std::ssize(elements)}, elements));
}

const Value* Edit::scalar(DType dtype, double number) {
  return constant(Tensor::from_reals(dtype, {}, {number}));
}

Outcome Edit::replace(const Value* original, const Value* replacement) {
  if (!original || !replacement)
    throw Error(text("a rewrite at {} replaces {} by {}", root_, original, replacement));
  replacements_.emplace_back(writable(original), writable(replacement));
  return Outcome::ok();
}

Outcome Edit::replace(const Node& original, const Node& replacement) {
  for (size_t slot = 0; slot < original.output_count(); ++slot) {
    if (original.output(slot) && replacement.output(slot)) {
      GRAFT_TRY(replace(original.output(slot), replacement.output(slot)));
    } else if (original.output_is_used(slot)) {
      return Outcome::declined("extra-output", text("output {} of {}, {}, is used", slot, original,
                                                    original.output(slot)));
    }
  }
  return Outcome::ok();
}

void Edit::assume(std::string code, std::string message) {
  remarks_.push_back({Fidelity::assumes, std::move(code), std::move(message)});
}

void Edit::approximate(std::string code, std::string message) {
  remarks_.push_back({Fidelity::approximate, std::move(code), std::move(message)});
}

void Edit::note_limit(std::string code, std::string message) {
  remarks_.push_back({Fidelity::exact, std::move(code), std::move(message)});
}

}  // namespace graft
