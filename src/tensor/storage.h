#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graft/tensor.h"
#include "platform/file.h"

namespace graft {

/// Fits the processor's cache, and is large enough to hide the cost of a system call.
inline constexpr uint64_t kChunkBytes = 256 << 10;

/// Where streamed bytes go.
class ByteSink {
 public:
  virtual ~ByteSink() = default;
  virtual void write(std::string_view bytes) = 0;
  /// By default through a buffer; a file can have the kernel do it.
  virtual void copy(const File& file, uint64_t offset, uint64_t length);
};

/// A sink that takes its bytes in any order.
class SeekableSink : public ByteSink {
 public:
  virtual uint64_t position() const = 0;
  virtual void seek(uint64_t position) = 0;

  /// Memory to prepare bytes in, until the next call. It is kept from tensor to tensor, since
  /// fresh pages cost as much as writing does.
  char* workspace(uint64_t bytes);

 private:
  std::unique_ptr<char[]> workspace_;
  uint64_t workspace_bytes_ = 0;
};

using Sources = std::vector<std::shared_ptr<const Storage>>;

/// The bytes of a tensor, produced on demand, and by several threads at once.
class Storage {
 public:
  virtual ~Storage() = default;
  virtual void read(uint64_t offset, std::span<char> out) const = 0;
  /// Sends a range to `sink` in bounded memory.
  virtual void stream(uint64_t offset, uint64_t length, ByteSink& sink) const;
  /// Equal identities mean equal bytes. Different ones mean nothing.
  virtual std::string identity() const = 0;
  /// What a recipe does to its sources, with no word of which they are. It is empty for bytes that
  /// are simply held, in a file or in memory.
  virtual std::string_view operation() const { return {}; }
  virtual std::span<const std::shared_ptr<const Storage>> sources() const { return {}; }
  /// How many recipes are stacked here.
  virtual int depth() const { return 0; }
  /// Smaller reads than this waste work. A recipe asks for as much as its sources do.
  virtual uint64_t chunk_bytes() const { return kChunkBytes; }

 protected:
  void stream_in_chunks(uint64_t offset, uint64_t length, uint64_t chunk, ByteSink& sink) const;
};

class FileRange final : public Storage {
 public:
  FileRange(std::shared_ptr<const File> file, uint64_t start)
      : file_(std::move(file)), start_(start) {}

  const File& file() const { return *file_; }
  uint64_t start() const { return start_; }

  void read(uint64_t offset, std::span<char> out) const override;
  void stream(uint64_t offset, uint64_t length, ByteSink& sink) const override;
  std::string identity() const override;

 private:
  std::shared_ptr<const File> file_;
  uint64_t start_;
};

std::shared_ptr<const Storage> buffer_of(std::string bytes);

/// How a file held a tensor, so that it can be written back the same way.
struct TensorOrigin {
  enum class Encoding : uint8_t {
    raw,
    typed,  ///< In `float_data` or another typed field.
    external,
    verbatim,  ///< Not bytes that graft can read (strings, for one): all of it is in `carried`.
  };

  Encoding encoding = Encoding::raw;
  std::string carried;
};

/// Whether the bytes of the tensor can be read.
bool is_readable(const Tensor& tensor);

/// A digest of type, shape and elements, computed in bounded memory.
std::string content_digest(const Tensor& tensor);

}  // namespace graft
