#include "io/encoded_model.h"

#include <algorithm>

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

DataLayout layout_for(const std::string& file_name, const WriteOptions& options,
                      const DataPlaces& places) {
  std::vector<std::string> reserved = places.avoided;
  reserved.push_back(file_name);
  for (const auto& [file, location] : places.reused) reserved.push_back(location);
  if (!options.all_tensors_to_one_file) return {std::nullopt, reserved};

  const auto is_reserved = [&](const std::string& name) {
    const std::string plain = std::filesystem::path(name).lexically_normal().generic_string();
    return std::ranges::any_of(
        reserved, [&](const auto& other) { return equal_ignoring_case(plain, other); });
  };
  if (const std::string& name = options.external_data_name; !name.empty()) {
    if (stays_inside(name) && !is_reserved(name)) return {name, reserved};
    throw UsageError(text("external_data_name {} must be a file of its own in the output's folder",
                          quote(name)));
  }
  std::string name = file_name + ".data";
  for (int number = 1; is_reserved(name); ++number) name = text("{}.{}.data", file_name, number);
  return {name, reserved};
}

// Points `proto` at the tensor's bytes, if they are in a data file that is reused.
bool refer_to_input(const Tensor& tensor, const ReusedFiles& reused, onnx::TensorProto& proto) {
  const auto* range = dynamic_cast<const FileRange*>(tensor.storage().get());
  const auto found = range ? reused.find(&range->file()) : reused.end();
  if (found != reused.end()) refer_to(found->second, range->start(), tensor.byte_size(), proto);
  return found != reused.end();
}

}  // namespace

EncodedModel::EncodedModel(const Model& model, const std::filesystem::path& path,
                           const WriteOptions& options, const DataPlaces& places,
                           const std::map<std::string, std::string>& relocations) {
  const bool is_text = is_text_model(path);
  for (const Policy policy :
       {Policy::as_it_came, Policy::by_size, Policy::by_size_with_attributes}) {
    if (policy == Policy::as_it_came && options.save_as_external_data) continue;
    DataLayout layout = layout_for(path.filename().string(), options, places);
    wire::Blobs blobs;
    const auto place = [&](const Tensor& tensor, onnx::TensorProto& out, bool in_attribute) {
      if (goes_outside(tensor, in_attribute, policy, model, options)) {
        if (refer_to_input(tensor, places.reused, out)) return;
        const auto [file, offset] = layout.add(tensor, out.name());
        const std::string& location = layout.files()[file].location;
        refer_to(relocations.empty() ? location : relocations.at(location), offset,
                 tensor.byte_size(), out);
      } else if (const uint32_t field = is_text ? 0 : splice_field(tensor)) {
        out.set_raw_data(blobs.add({tensor.storage(), tensor.byte_size(), field}));
      } else {
        embed_elements(tensor, out);
      }
    };
    std::string serialized = encode_model(model, place);
    // A placeholder is longer than the length prefixes that its tensor adds.
    if (serialized.size() + blobs.total_bytes() > wire::kLargestMessage) continue;
    if (is_text) serialized = print_text(serialized, warnings_);
    message_ = wire::with_weights(std::move(serialized), blobs);
    data_files_ = layout.files();
    return;
  }
  throw Error("the model is over protobuf's 2 GiB limit even with external data",
              "lower size_threshold");
}

uint64_t size_on_disk(const Model& model) {
  const EncodedModel encoded(model, "model.onnx", {});
  uint64_t size = encoded.message().size();
  for (const DataLayout::DataFile& file : encoded.data_files()) size += file.contents.size();
  return size;
}

std::string serialize_model(const Model& model) {
  const auto check = [](uint64_t size) {
    if (size > wire::kLargestMessage)
      throw Error("the model is over protobuf's 2 GiB limit", "write it to a file instead");
  };
  uint64_t weights = 0;
  std::string serialized =
      encode_model(model, [&](const Tensor& tensor, onnx::TensorProto& out, bool) {
        check(weights += tensor.byte_size());
        embed_elements(tensor, out);
      });
  check(serialized.size());
  return serialized;
}

std::string print_model(const Model& model) {
  std::vector<std::string> warnings;
  return print_text(serialize_model(model), warnings);
}

}  // namespace graft
