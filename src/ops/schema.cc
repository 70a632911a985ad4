#include "ops/schema.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <deque>

#include "graft/text.h"
#include "io/proto.h"
#include "ir/symbolic.h"

namespace graft {
namespace {

// Inference reads the data of sizes, axes and scales, which are all short.
constexpr int64_t kLongestOperand = 64;

const onnx::OpSchema* find_schema(OpId op, const Opsets& opsets) {
  const auto version = static_cast<int>(std::min<int64_t>(opsets.version(op.domain), INT32_MAX));
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(std::string(op.type), version, std::string(op.domain));
  return schema && !schema->Deprecated() ? schema : nullptr;
}

class Context final : public onnx::InferenceContext {
 public:
  explicit Context(const NodeFacts& view)
      : view_(view), inputs_(view.inputs.size()), outputs_(view.node.output_count()) {
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      Type type = view.input(slot).type;
      // Each distinct expression travels as a number in a name, and is looked up on its return.
      for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
        Dim& size = (*type.shape)[axis];
        if (size.value()) continue;
        const auto index = std::ranges::find(sizes_, size) - sizes_.begin();
        if (index == std::ssize(sizes_)) sizes_.push_back(size);
        size = Dim::named(std::to_string(index));
      }
      type_to_proto(type, inputs_[slot]);
    }
  }

  Type output(size_t slot) const {
    Type type = type_from_proto(outputs_[slot]);
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      Dim& size = (*type.shape)[axis];
      if (size.value()) continue;
      const Dim returned = std::exchange(size, Dim::blank());
      // Names that come out of a sequence's type are the model's own, and are not followed.
      for (size_t i = 0; i < sizes_.size() && !reads_non_tensor(); ++i)
        if (returned == Dim::named(std::to_string(i))) size = sizes_[i];
    }
    if (!type.non_tensor.empty()) type.non_tensor = without_shapes(outputs_[slot]);
    return type;
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const Attribute* attribute = view_.node.attribute(name);
    if (!attribute) return nullptr;
    attribute_to_proto(*attribute, attributes_.emplace_back());
    return &attributes_.back();
  }

  size_t getNumInputs() const override { return inputs_.size(); }

  const onnx::TypeProto* getInputType(size_t index) const override {
    return view_.node.input(index) ? &inputs_[index] : nullptr;
  }

  const onnx::TensorProto* getInputData(size_t index) const override {
    const Tensor* tensor = view_.constant(index);
    if (!tensor || tensor->size() > kLongestOperand) return nullptr;
    describe_tensor(*tensor, data_.emplace_back());
    embed_elements(*tensor, data_.back());
    return &data_.back();
  }

  size_t getNumOutputs() const override { return outputs_.size(); }
  onnx::TypeProto* getOutputType(size_t index) override { return &outputs_.at(index); }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override {
    return nullptr;
  }
  const onnx::SparseTensorProto* getInputSparseData(size_t /*index*/) const override {
    return nullptr;
  }
  const onnx::TensorShapeProto* getSymbolicInput(size_t /*index*/) const override {
    return nullptr;
  }

 private:
  bool reads_non_tensor() const {
    return std::ranges::any_of(inputs_, [](const auto& type) {
      return type.value_case() != onnx::TypeProto::VALUE_NOT_SET && !type.has_tensor_type();
    });
  }

  static std::string without_shapes(onnx::TypeProto type) {
    onnx::TypeProto* inner = &type;
    while (inner->has_sequence_type() || inner->has_optional_type())
      inner = inner->has_sequence_type() ? inner->mutable_sequence_type()->mutable_elem_type()
                                         : inner->mutable_optional_type()->mutable_elem_type();
    if (inner->has_tensor_type()) inner->mutable_tensor_type()->clear_shape();
    return type.SerializeAsString();
  }

  const NodeFacts& view_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  Shape sizes_;
  mutable std::deque<onnx::AttributeProto> attributes_;
  mutable std::deque<onnx::TensorProto> data_;
};

std::optional<std::string> structure_violation(const Node& node, const onnx::OpSchema& schema) {
  const auto within = [](size_t count, int least, int most) {
    return std::cmp_greater_equal(count, least) && std::cmp_less_equal(count, most);
  };
  if (!within(node.input_count(), schema.min_input(), schema.max_input()) ||
      !within(node.output_count(), schema.min_output(), schema.max_output()))
    return text("{} inputs and {} outputs", node.input_count(), node.output_count());
  for (size_t slot = 0; slot < std::min(node.input_count(), schema.inputs().size()); ++slot)
    if (!node.input(slot) && schema.inputs()[slot].GetOption() != onnx::OpSchema::Optional)
      return text("an empty input {}", slot);
  for (const Attribute& attribute : node.attributes)
    if (!schema.attributes().contains(attribute.name))
      return text("the attribute {}", quote(attribute.name));
  for (const auto& [name, attribute] : schema.attributes())
    if (attribute.required && !node.attribute(name)) return text("no {} attribute", name);
  return std::nullopt;
}

}  // namespace

int64_t newest_known_opset() {
  return onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
}

bool is_standard(OpId op, const Opsets& opsets) { return find_schema(op, opsets) != nullptr; }

std::optional<std::string> schema_violation(const NodeFacts& view) {
  const Node& node = view.node;
  const onnx::OpSchema* schema = find_schema(node.op(), node.graph().opsets());
  if (!schema) return text("opset {} has no {}", view.opset(), node.op());
  const auto refusal = [&](const std::string& what) {
    return text("{} cannot have {} in opset {}", node.op(), what, view.opset());
  };
  if (const auto problem = structure_violation(node, *schema)) return refusal(*problem);

  std::vector<std::pair<const std::string*, DType>> bound;
  for (size_t slot = 0; slot < node.input_count(); ++slot) {
    const DType dtype = view.dtype(slot);
    if (dtype == DType::undefined) continue;
    const auto& formal = schema->inputs()[std::min(slot, schema->inputs().size() - 1)];
    const std::string spelled = "tensor(" + to_string(dtype) + ")";
    if (std::ranges::none_of(formal.GetTypes(),
                             [&](onnx::DataType type) { return *type == spelled; }))
      return refusal(text("{} in input {}", dtype, slot));
    for (const auto& [variable, other] : bound)
      if (*variable == formal.GetTypeStr() && other != dtype && formal.GetIsHomogeneous())
        return refusal(text("both {} and {} inputs", other, dtype));
    if (slot < schema->inputs().size()) bound.emplace_back(&formal.GetTypeStr(), dtype);
  }
  return std::nullopt;
}

void infer_with_onnx(const NodeFacts& view, std::vector<Type>& outputs) {
  const onnx::OpSchema* schema = find_schema(view.node.op(), view.node.graph().opsets());
  // Inference functions count on the checker having run.
  if (!schema || !schema->has_type_and_shape_inference_function() ||
      structure_violation(view.node, *schema))
    return;
  Context context(view);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
  } catch (const std::exception&) {
    return;  // It throws for an input of unknown type too, so this is no verdict on the model.
  }
  for (size_t slot = 0; slot < outputs.size(); ++slot) outputs[slot] = context.output(slot);
  // For a scalar, ONNX gives no row of indices and ONNX Runtime gives one.
  if (view.node.is("NonZero") && view.shape(0) && view.shape(0)->empty())
    outputs[0].shape = Shape{Dim::blank(), Dim::blank()};
}

}  // namespace graft
