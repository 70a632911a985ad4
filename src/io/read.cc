#include <filesystem>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/file_kind.h"
#include "io/other_formats.h"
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
  if (!proto.ParseFromString(serialized)) {
    wire::check_nesting(serialized);
    throw Error("it is not an ONNX model: protobuf cannot parse it");
  }
  if (!proto.has_graph()) throw Error("it is not an ONNX model: it holds no graph");
}

void parse_file(const std::shared_ptr<const File>& file, wire::Blobs& blobs,
                onnx::ModelProto& proto) {
  if (file->size() == 0) throw Error("the file is empty");
  try {
    if (is_text_model(file->path())) {
      parse_text(file->read_all(), proto);
    } else {
      parse_binary(wire::read_without_weights(file, blobs), proto);
    }
  } catch (const Error&) {
    refuse_other_format(*file);
    throw;
  }
}

}  // namespace

std::unique_ptr<Model> read_model(const std::string& path, const ReadOptions& options) {
  const auto file = std::make_shared<const File>(path);
  try {
    onnx::ModelProto proto;
    wire::Blobs blobs;
    parse_file(file, blobs, proto);
    auto model = convert(proto, blobs, std::filesystem::path(path).parent_path().string(), options);
    model->file = file;
    return model;
  } catch (const Error& error) {
    throw Error(text("{}: {}", path, error.what()), error.hint());
  }
}

std::unique_ptr<Model> parse_model(std::string serialized, const std::string& folder,
                                   const ReadOptions& options) {
  if (serialized.size() > wire::kLargestMessage)
    throw Error("it is not an ONNX model: protobuf stops at 2 GiB, and this is larger");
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
