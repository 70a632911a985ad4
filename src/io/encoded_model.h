#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graft/io.h"
#include "io/external_data.h"
#include "io/wire.h"

namespace graft {

/// A model that is ready to be written: its message is built and its weights have their places.
class EncodedModel {
 public:
  /// Maps the location of a data file to the one that the message is to name.
  using Relocate = std::function<std::string(const std::string&)>;

  /// `file_name` is the model's own, and decides between text and protobuf.
  EncodedModel(const Model& model, const std::string& file_name, const WriteOptions& options,
               const Relocate& relocate = {});

  const std::vector<DataLayout::DataFile>& data_files() const { return layout_.files(); }
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// Within a few bytes for each tensor.
  uint64_t message_size() const { return message_.size() + blobs_.total_bytes(); }
  void send_message(ByteSink& sink) const;

 private:
  bool is_text_;
  DataLayout layout_;
  wire::Blobs blobs_;
  std::string message_;
  std::vector<std::string> warnings_;
};

}  // namespace graft
