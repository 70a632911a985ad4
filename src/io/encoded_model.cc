#include "io/encoded_model.h"

#include "graft/error.h"
#include "graft/text.h"
#include "io/file_kind.h"
#include "io/proto.h"

namespace graft {
namespace {

using Encoding = TensorOrigin::Encoding;

enum class Policy : uint8_t { as_it_came, by_size, by_size_with_attributes };

bool goes_outside(const Tensor& tensor, bool in_attribute, Policy policy, const Model& model,
                  const WriteOptions& options) {
  const bool large = tensor.byte_size() >= std::max<uint64_t>(options.size_threshold, 1);
  const bool was_outside = tensor.origin() && tensor.origin()->encoding == Encoding::external;
  const bool may_move = !in_attribute || options.convert_attribute || was_outside ||
                        policy == Policy::by_size_with_attributes;
  if (policy != Policy::as_it_came) return large && may_move;
  return tensor.origin() ? was_outside : large && may_move && !model.data_files.empty();
}

// The field that the tensor's bytes can be spliced into; 0 if they need encoding.
uint32_t splice_field(const Tensor& tensor) {
  if (tensor.byte_size() < wire::kLargeBytes) return 0;
  if (!tensor.origin() || tensor.origin()->encoding != Encoding::typed) return wire::kRawData;
  if (tensor.dtype() == DType::float32) return wire::kFloatData;
  return tensor.dtype() == DType::float64 ? wire::kDoubleData : 0;
}

void refer_to(const std::string& location, uint64_t offset, uint64_t length,
              onnx::TensorProto& proto) {
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *proto.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", location);
  add("offset", std::to_string(offset));
  add("length", std::to_string(length));
  proto.set_data_location(onnx::TensorProto::EXTERNAL);
}

DataLayout layout_for(const std::string& file_name, const WriteOptions& options) {
  if (!options.all_tensors_to_one_file) return {std::nullopt, file_name};
  const std::string& name = options.external_data_name;
  if (!name.empty() && (!stays_inside(name) || name == file_name))
    throw UsageError(text("external_data_name {} must be a file of its own in the output's folder",
                          quote(name)));
  return {name.empty() ? file_name + ".data" : name, file_name};
}

void embed_all(const Model& model, onnx::ModelProto& proto) {
  model_to_proto(
      model,
      [](const Tensor& tensor, onnx::TensorProto& out, bool) { embed_elements(tensor, out); },
      proto);
}

}  // namespace

EncodedModel::EncodedModel(const Model& model, const std::string& file_name,
                           const WriteOptions& options, const Relocate& relocate)
    : is_text_(is_text_model(file_name)), layout_(layout_for(file_name, options)) {
  for (const Policy policy :
       {Policy::as_it_came, Policy::by_size, Policy::by_size_with_attributes}) {
    if (policy == Policy::as_it_came && options.save_as_external_data) continue;
    layout_ = layout_for(file_name, options);
    blobs_ = {};
    const auto place = [&](const Tensor& tensor, onnx::TensorProto& out, bool in_attribute) {
      if (goes_outside(tensor, in_attribute, policy, model, options)) {
        const auto [file, offset] = layout_.add(tensor, out.name());
        const std::string& location = layout_.files()[file].location;
        refer_to(relocate ? relocate(location) : location, offset, tensor.byte_size(), out);
      } else if (const uint32_t field = is_text_ ? 0 : splice_field(tensor)) {
        out.set_raw_data(blobs_.add({tensor.storage(), tensor.byte_size(), field}));
      } else {
        embed_elements(tensor, out);
      }
    };
    onnx::ModelProto proto;
    model_to_proto(model, place, proto);
    // A placeholder is longer than the length prefixes that its tensor adds.
    if (proto.ByteSizeLong() + blobs_.total_bytes() > wire::kLargestMessage) continue;
    message_ = is_text_ ? print_text(proto, warnings_) : proto.SerializeAsString();
    return;
  }
  throw Error("the model is over protobuf's 2 GiB limit even with external data",
              "lower size_threshold");
}

void EncodedModel::send_message(ByteSink& sink) const {
  if (blobs_.total_bytes() == 0) {
    sink.write(message_);
  } else {
    wire::write_with_weights(message_, blobs_, sink);
  }
}

std::string serialize_model(const Model& model) {
  onnx::ModelProto proto;
  embed_all(model, proto);
  if (proto.ByteSizeLong() > wire::kLargestMessage)
    throw Error("the model is over protobuf's 2 GiB limit", "write it to a file instead");
  return proto.SerializeAsString();
}

std::string print_model(const Model& model) {
  onnx::ModelProto proto;
  embed_all(model, proto);
  std::vector<std::string> warnings;
  return print_text(proto, warnings);
}

}  // namespace graft
