#include <filesystem>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/file_kind.h"
#include "io/proto.h"

namespace graft {
namespace {

std::unique_ptr<Model> convert(onnx::ModelProto& proto, const wire::Blobs& blobs,
                               const std::string& folder, const ReadOptions& options) {
  DataFiles data_files(folder);
  if (options.on_duplicate) drop_duplicates(proto, {blobs, data_files}, options);
  return model_from_proto(proto, {blobs, data_files});
}

void parse_binary(const std::string& serialized, onnx::ModelProto& proto) {
  if (!proto.ParseFromString(serialized))
    throw Error("it is not an ONNX model: protobuf cannot parse it");
}

}  // namespace

std::unique_ptr<Model> read_model(const std::string& path, const ReadOptions& options) {
  const auto file = std::make_shared<const File>(path);
  try {
    if (file->size() == 0) throw Error("the file is empty");
    onnx::ModelProto proto;
    wire::Blobs blobs;
    if (is_text_model(path)) {
      parse_text(file->read_all(), proto);
    } else {
      parse_binary(wire::read_without_weights(file, blobs), proto);
    }
    auto model = convert(proto, blobs, std::filesystem::path(path).parent_path().string(), options);
    model->file = file;
    return model;
  } catch (const Error& error) {
    throw Error(text("{}: {}", path, error.what()), error.hint());
  }
}

std::unique_ptr<Model> parse_model(std::string serialized, const std::string& folder,
                                   const ReadOptions& options) {
  onnx::ModelProto proto;
  parse_binary(std::exchange(serialized, {}), proto);
  return convert(proto, {}, folder, options);
}

std::unique_ptr<Model> parse_model_text(const std::string& source) {
  onnx::ModelProto proto;
  parse_text(source, proto);
  return convert(proto, {}, ".", {});
}

}  // namespace graft
