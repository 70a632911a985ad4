#include <algorithm>

#include "graft/error.h"
#include "io/proto.h"

namespace graft {
namespace {

void for_each_external(onnx::ModelProto& proto, const VisitTensor& visit) {
  const VisitTensor if_external = [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) visit(tensor);
  };
  for (onnx::TrainingInfoProto& info : *proto.mutable_training_info()) {
    if (info.has_initialization()) for_each_tensor(*info.mutable_initialization(), if_external);
    if (info.has_algorithm()) for_each_tensor(*info.mutable_algorithm(), if_external);
  }
}

}  // namespace

void resolve_training_data(onnx::ModelProto& proto, const TensorSources& sources) {
  for_each_external(proto, [&](onnx::TensorProto& stored) {
    onnx::TensorProto consumed = stored;
    const Tensor tensor = tensor_from_proto(consumed, sources, "a tensor for training");
    const auto& range = dynamic_cast<const FileRange&>(*tensor.storage());
    stored.clear_external_data();
    refer_to(range.file().path().string(), range.start(), tensor.byte_size(), stored);
  });
}

void place_training_data(const Model& model, const PlaceTensor& place, onnx::ModelProto& proto) {
  const auto origin =
      std::make_shared<TensorOrigin>(TensorOrigin{TensorOrigin::Encoding::external});
  for_each_external(proto, [&](onnx::TensorProto& stored) {
    const std::filesystem::path path = stored.external_data(0).value();
    const uint64_t offset = std::stoull(stored.external_data(1).value());
    const auto file = std::ranges::find(model.data_files, path, &File::path);
    if (file == model.data_files.end())
      throw Error("the model's training information needs a data file that the model has lost");
    stored.clear_external_data();
    stored.clear_data_location();
    place({static_cast<DType>(stored.data_type()), Ints(stored.dims().begin(), stored.dims().end()),
           std::make_shared<FileRange>(*file, offset), origin},
          stored, false);
  });
}

}  // namespace graft
