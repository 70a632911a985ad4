#include "tensor/storage.h"

#include <algorithm>

#include "graft/format.h"
#include "tensor/digest.h"

namespace graft {
namespace {

struct Hasher final : ByteSink {
  void write(std::string_view bytes) override { digest.add(bytes); }

  Digest digest;
};

}  // namespace

void ByteSink::copy(const File& file, uint64_t offset, uint64_t length) {
  std::string buffer;
  for (uint64_t done = 0; done < length; done += buffer.size()) {
    buffer.resize(std::min(kChunkBytes, length - done));
    file.read(offset + done, buffer);
    write(buffer);
  }
}

char* SeekableSink::workspace(uint64_t bytes) {
  if (bytes > workspace_bytes_) {
    workspace_.reset();
    workspace_ = std::make_unique_for_overwrite<char[]>(bytes);
    workspace_bytes_ = bytes;
  }
  return workspace_.get();
}

void Storage::stream(uint64_t offset, uint64_t length, ByteSink& sink) const {
  stream_in_chunks(offset, length, chunk_bytes(), sink);
}

void Storage::stream_in_chunks(uint64_t offset, uint64_t length, uint64_t chunk,
                               ByteSink& sink) const {
  const auto buffer = std::make_unique_for_overwrite<char[]>(std::min(chunk, length));
  for (uint64_t done = 0; done < length; done += chunk) {
    const uint64_t count = std::min(chunk, length - done);
    read(offset + done, {buffer.get(), count});
    sink.write({buffer.get(), count});
  }
}

void FileRange::read(uint64_t offset, std::span<char> out) const {
  file_->read(start_ + offset, out);
}

void FileRange::stream(uint64_t offset, uint64_t length, ByteSink& sink) const {
  sink.copy(*file_, start_ + offset, length);
}

std::string FileRange::identity() const { return text("{}@{}", file_->identity(), start_); }

bool is_readable(const Tensor& tensor) { return tensor.storage() != nullptr; }

std::string content_digest(const Tensor& tensor) {
  Hasher hasher;
  hasher.write(text("{}{}", tensor.dtype(), tensor.shape()));
  if (is_readable(tensor)) {
    tensor.storage()->stream(0, tensor.byte_size(), hasher);
  } else if (tensor.origin()) {
    hasher.write(tensor.origin()->carried);
  }
  return hasher.digest.hex();
}

}  // namespace graft
