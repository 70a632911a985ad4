#include <filesystem>

#include "graft/error.h"
#include "graft/io.h"
#include "graft/text.h"
#include "io/file_kind.h"
#include "io/other_formats.h"
#include "io/proto.h"

namespace graft {
namespace {

/// A model on its way to the IR.
class Source {
 public:
  explicit Source(ReadOptions options = {}) : options_(std::move(options)) {}

  void parse_binary(std::string serialized) {
    serialized_ = std::move(serialized);
    if (serialized_.size() > wire::kLargestMessage)
      throw Error("it is not an ONNX model: protobuf stops at 2 GiB, and this is larger");
    // Finding duplicates takes the whole tree of messages.
    if (!proto_.ParseFromString(options_.on_duplicate ? serialized_
                                                      : take_bulk(serialized_, bulk_))) {
      wire::check_model_nesting(serialized_);
      throw Error("it is not an ONNX model: protobuf cannot parse it");
    }
    if (!proto_.has_graph()) throw Error("it is not an ONNX model: it holds no graph");
  }

  void parse_source(std::string_view source) { parse_text(source, proto_); }

  void parse_file(const std::shared_ptr<const File>& file) {
    if (file->size() == 0) throw Error("the file is empty");
    try {
      if (is_text_model(file->path())) {
        parse_source(file->read_all());
      } else {
        parse_binary(wire::read_without_weights(file, blobs_));
      }
    } catch (const Error&) {
      refuse_other_format(*file);
      throw;
    }
  }

  std::unique_ptr<Model> convert(const std::filesystem::path& folder) {
    DataFiles data_files(folder);
    if (options_.on_duplicate) drop_duplicates(proto_, {blobs_, data_files}, options_);
    return model_from_proto(proto_, bulk_, {blobs_, data_files});
  }

 private:
  ReadOptions options_;
  std::string serialized_;
  wire::Bulk bulk_;
  wire::Blobs blobs_;
  onnx::ModelProto proto_;
};

}  // namespace

// A writer replaces a model before its data. So the data files that were opened belong to the
// model if that is still in its place afterwards.
std::unique_ptr<Model> read_model(const std::string& path, const ReadOptions& options) {
  constexpr int kAttempts = 100;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto file = std::make_shared<const File>(path);
    const auto is_unchanged = [&] { return File(path).id() == file->id(); };
    try {
      Source source(options);
      source.parse_file(file);
      auto model = source.convert(file->path().parent_path());
      model->file = file;
      if (model->data_files.empty() || is_unchanged()) return model;
    } catch (const Error& error) {
      if (is_unchanged()) throw Error(text("{}: {}", path, error.what()), error.hint());
    }
  }
  throw Error(text("{}: another program keeps replacing it", path));
}

std::unique_ptr<Model> parse_model(std::string serialized, const std::string& folder,
                                   const ReadOptions& options) {
  Source source(options);
  source.parse_binary(std::move(serialized));
  return source.convert(folder);
}

std::unique_ptr<Model> parse_model_text(const std::string& source) {
  Source parsed;
  parsed.parse_source(source);
  return parsed.convert(".");
}

}  // namespace graft
