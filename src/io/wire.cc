#include "io/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <array>
#include <charconv>
#include <optional>
#include <random>

#include "graft/error.h"
#include "graft/text.h"
#include "io/limits.h"

namespace graft::wire {
namespace {

namespace pb = google::protobuf::io;

enum class Message : uint8_t { model, graph, function, node, attribute, sparse, tensor };

// The routes from a model to its tensors, by field number.
struct Route {
  Message from;
  uint32_t field;
  Message to;
};

constexpr std::array<Route, 16> kRoutes = {{
    {Message::model, 7, Message::graph},
    {Message::model, 25, Message::function},
    {Message::graph, 1, Message::node},
    {Message::graph, 5, Message::tensor},
    {Message::graph, 15, Message::sparse},
    {Message::function, 7, Message::node},
    {Message::function, 11, Message::attribute},
    {Message::node, 5, Message::attribute},
    {Message::attribute, 5, Message::tensor},
    {Message::attribute, 6, Message::graph},
    {Message::attribute, 10, Message::tensor},
    {Message::attribute, 11, Message::graph},
    {Message::attribute, 22, Message::sparse},
    {Message::attribute, 23, Message::sparse},
    {Message::sparse, 1, Message::tensor},
    {Message::sparse, 2, Message::tensor},
}};

std::optional<Message> follow(Message from, uint32_t field) {
  for (const Route& route : kRoutes)
    if (route.from == from && route.field == field) return route.to;
  return std::nullopt;
}

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

void append_varint(std::string& out, uint64_t number) {
  std::array<uint8_t, 10> bytes{};
  out.append(bytes.data(), pb::CodedOutputStream::WriteVarint64ToArray(number, bytes.data()));
}

struct Field {
  uint32_t tag = 0;
  uint64_t varint = 0;  // The value of a varint field, or the length of a delimited one.
  uint64_t length = 0;  // Of the bytes that follow.

  uint32_t number() const { return tag >> 3; }
  bool is_delimited() const { return (tag & 7) == kDelimited; }

  void append_header_to(std::string& out) const {
    append_varint(out, tag);
    if (is_delimited() || (tag & 7) == kVarint) append_varint(out, varint);
  }

  void append_to(std::string& out, std::string_view body) const {
    append_header_to(out);
    out += body;
  }
};

Field read_field(pb::CodedInputStream& in, uint64_t end, uint64_t file_size) {
  const int start = in.CurrentPosition();
  Field field{in.ReadTag()};
  const int tag_end = in.CurrentPosition();
  const uint32_t type = field.tag & 7;
  const bool has_varint = type == kVarint || type == kDelimited;
  const bool known = field.number() != 0 && (has_varint || type == kFixed64 || type == kFixed32);
  const bool whole = !known || !has_varint || in.ReadVarint64(&field.varint);
  if (type != kVarint) field.length = has_varint ? field.varint : 4U + (type == kFixed64 ? 4U : 0U);
  const auto here = static_cast<uint64_t>(in.CurrentPosition());
  // Protobuf refuses a tag or a length of more bytes than 32 bits take.
  const bool overlong =
      tag_end - start > 5 || (type == kDelimited && in.CurrentPosition() - tag_end > 5);
  if (known && whole && !overlong && here <= end && field.length <= end - here) return field;
  if (known && !overlong && end == file_size)
    throw Error(text("the field at byte {} runs past the end of the file, at byte {}", start, end),
                "the file looks cut short; copy it again");
  throw Error(text("it is not an ONNX model: byte {} does not start a valid field", start));
}

// Calls `visit(field, body)` for each field of a message that is in memory.
template <class Visit>
void for_each_field(std::string_view bytes, Visit visit) {
  pb::CodedInputStream in(reinterpret_cast<const uint8_t*>(bytes.data()),
                          static_cast<int>(bytes.size()));
  while (static_cast<size_t>(in.CurrentPosition()) < bytes.size()) {
    const Field field = read_field(in, bytes.size(), UINT64_MAX);
    visit(field, bytes.substr(static_cast<size_t>(in.CurrentPosition()), field.length));
    in.Skip(static_cast<int>(field.length));
  }
}

// How many graphs are nested around `to`, if `depth` are around `from`.
size_t deeper(Message from, Message to, size_t depth) {
  if (from == Message::attribute && to == Message::graph && ++depth > kDeepestNesting)
    refuse_deep_nesting();
  return depth;
}

void check_nesting(Message message, std::string_view bytes, size_t depth) {
  for_each_field(bytes, [&](const Field& field, std::string_view body) {
    if (const auto nested = field.is_delimited() ? follow(message, field.number()) : std::nullopt)
      check_nesting(*nested, body, deeper(message, *nested, depth));
  });
}

// The last string or message of that number.
std::string_view field_in(std::string_view bytes, uint32_t number) {
  std::string_view found;
  for_each_field(bytes, [&](const Field& field, std::string_view body) {
    if (field.is_delimited() && field.number() == number) found = body;
  });
  return found;
}

void collect_locations(Message message, std::string_view bytes, size_t depth,
                       std::set<std::string>& locations) {
  constexpr uint32_t kExternalData = 13, kTrainingInfo = 20;
  constexpr std::string_view kKey = "location";
  if (bytes.find(kKey) == std::string_view::npos) return;
  for_each_field(bytes, [&](const Field& field, std::string_view body) {
    if (!field.is_delimited()) return;
    if (const auto nested = follow(message, field.number())) {
      collect_locations(*nested, body, deeper(message, *nested, depth), locations);
    } else if (message == Message::model && field.number() == kTrainingInfo) {
      for (const uint32_t graph : {1U, 2U})
        collect_locations(Message::graph, field_in(body, graph), depth, locations);
    } else if (message == Message::tensor && field.number() == kExternalData &&
               field_in(body, 1) == kKey) {
      locations.emplace(field_in(body, 2));
    }
  });
}

class FileStream final : public pb::CopyingInputStream {
 public:
  explicit FileStream(const File& file) : file_(file) {}

  int Read(void* buffer, int size) override {
    const uint64_t start = position_;
    const int count = Skip(size);
    file_.read(start, {static_cast<char*>(buffer), static_cast<size_t>(count)});
    return count;
  }

  int Skip(int count) override {
    const uint64_t skipped = std::min(static_cast<uint64_t>(count), file_.size() - position_);
    position_ += skipped;
    return static_cast<int>(skipped);
  }

 private:
  const File& file_;
  uint64_t position_ = 0;
};

// A varint may have needless bytes, so a length can be filled in after what it measures.
constexpr size_t kLengthBytes = 5;

void write_padded_length(uint64_t length, char* out) {
  for (size_t i = 1; i <= kLengthBytes; ++i, length >>= 7)
    *out++ = static_cast<char>((length & 0x7f) | (i < kLengthBytes ? 0x80 : 0));
}

class Stripper {
 public:
  Stripper(const std::shared_ptr<const File>& file, Blobs& blobs)
      : file_(file),
        blobs_(blobs),
        stream_(*file),
        adaptor_(&stream_, kReadBytes),
        in_(&adaptor_) {}

  void strip(Message message, uint64_t length, size_t depth, std::string& out) {
    // A typed field may come in several runs, and then it is not one file range.
    std::optional<Blob> blob;
    bool data_seen = false;
    for (const uint64_t end = position() + length; position() < end;) {
      const Field field = read_field(in_, end, file_->size());
      const bool large = field.is_delimited() && field.length >= kLargeBytes;
      const bool data = message == Message::tensor && holds_data(field.number());
      if (data && blob) std::exchange(blob, std::nullopt)->append_to(out);
      if (const auto nested = large ? follow(message, field.number()) : std::nullopt) {
        append_varint(out, field.tag);
        const size_t start = out.append(kLengthBytes, '\0').size();
        strip(*nested, field.length, deeper(message, *nested, depth), out);
        write_padded_length(out.size() - start, &out[start - kLengthBytes]);
      } else if (data && large && !data_seen) {
        blob = {std::make_shared<FileRange>(file_, position()), field.length, field.number()};
        in_.Skip(static_cast<int>(field.length));
      } else {
        field.append_header_to(out);
        out.resize(out.size() + field.length);
        in_.ReadRaw(&out[out.size() - field.length], static_cast<int>(field.length));
      }
      data_seen = data_seen || data;
    }
    if (blob) {
      const std::string placeholder = blobs_.add(*blob);
      append_header(out, kRawData, placeholder.size());
      out += placeholder;
    }
  }

 private:
  static constexpr int kReadBytes = 32 << 10;

  static bool holds_data(uint32_t field) {
    return field == kRawData || field == kFloatData || field == kDoubleData;
  }

  uint64_t position() const { return static_cast<uint64_t>(in_.CurrentPosition()); }

  std::shared_ptr<const File> file_;
  Blobs& blobs_;
  FileStream stream_;
  pb::CopyingInputStreamAdaptor adaptor_;
  pb::CodedInputStream in_;
};

/// What takes the place of some serialized bytes: a field's header, and perhaps a weight.
struct Patch {
  std::string_view replaced;
  std::string header;
  const Blob* blob = nullptr;
};

// Adds the patches in order, and returns the size that `bytes` have with them.
uint64_t splice(Message message, std::string_view bytes, const Blobs& blobs,
                std::vector<Patch>& patches) {
  uint64_t size = bytes.size();
  const char* field_end = bytes.data();
  for_each_field(bytes, [&](const Field& field, std::string_view body) {
    const char* start = std::exchange(field_end, body.data() + body.size());
    const Blob* blob =
        message == Message::tensor && field.number() == kRawData ? blobs.find(body) : nullptr;
    const auto nested = follow(message, field.number());
    if (!blob && !(nested && blobs.any_within(body))) return;
    const size_t index = patches.size();
    patches.push_back({{start, blob ? field_end : body.data()}, {}, blob});
    const uint64_t length = blob ? blob->length : splice(*nested, body, blobs, patches);
    append_header(patches[index].header, blob ? blob->field : field.number(), length);
    size += patches[index].header.size() + length - static_cast<uint64_t>(field_end - start);
  });
  return size;
}

}  // namespace

void Blob::append_to(std::string& out) const {
  append_header(out, field, length);
  out.resize(out.size() + length);
  storage->read(0, std::span(out).last(length));
}

std::string make_nonce() {
  std::random_device random;
  return text("~{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

std::string Blobs::add(Blob blob) {
  blobs_.push_back(std::move(blob));
  return nonce_ + std::to_string(blobs_.size() - 1);
}

const Blob* Blobs::find(std::string_view raw_data) const {
  if (!raw_data.starts_with(nonce_)) return nullptr;
  size_t index = 0;
  std::from_chars(raw_data.data() + nonce_.size(), raw_data.data() + raw_data.size(), index);
  return &blobs_.at(index);
}

bool Blobs::any_within(std::string_view serialized) const {
  return !blobs_.empty() && serialized.find(nonce_) != std::string_view::npos;
}

uint64_t Blobs::total_bytes() const {
  uint64_t total = 0;
  for (const Blob& blob : blobs_) total += blob.length;
  return total;
}

std::string read_without_weights(const std::shared_ptr<const File>& file, Blobs& blobs) {
  if (file->size() > kLargestMessage)
    throw Error("it is not an ONNX model: protobuf stops at 2 GiB, and this file is larger",
                "a model of that size keeps its weights in a data file; name the small .onnx file");
  std::string stripped;
  stripped.reserve(std::min(file->size(), kMostReserved));
  Stripper(file, blobs).strip(Message::model, file->size(), 0, stripped);
  return stripped;
}

std::string take_bulk(std::string_view serialized, Bulk& bulk) {
  std::string model;
  for_each_field(serialized, [&](const Field& outer, std::string_view contents) {
    if (outer.number() != Bulk::kGraph || !outer.is_delimited()) {
      outer.append_to(model, contents);
      return;
    }
    std::string graph;
    for_each_field(contents, [&](const Field& field, std::string_view body) {
      const uint32_t number = field.is_delimited() ? field.number() : 0;
      if (number == Bulk::kNode) {
        bulk.nodes.push_back(body);
      } else if (number == Bulk::kInitializer) {
        bulk.initializers.push_back(body);
      } else if (number == Bulk::kValueInfo) {
        bulk.value_infos.push_back(body);
      } else {
        field.append_to(graph, body);
      }
    });
    append_header(model, Bulk::kGraph, graph.size());
    model += graph;
  });
  return model;
}

std::pair<std::string_view, std::string_view> split_off_name(std::string_view serialized) {
  constexpr uint32_t kNameTag = 1 << 3 | kDelimited;
  pb::CodedInputStream in(reinterpret_cast<const uint8_t*>(serialized.data()),
                          static_cast<int>(serialized.size()));
  uint64_t length = 0;
  if (!in.ExpectTag(kNameTag) || !in.ReadVarint64(&length)) return {};
  const auto start = static_cast<size_t>(in.CurrentPosition());
  if (start > 1 + kLengthBytes || length > serialized.size() - start) return {};
  return {serialized.substr(start, length), serialized.substr(start + length)};
}

std::string fields_between(std::string_view serialized, uint32_t first, uint32_t last) {
  std::string fields;
  for_each_field(serialized, [&](const Field& field, std::string_view body) {
    if (field.number() >= first && field.number() <= last) field.append_to(fields, body);
  });
  return fields;
}

void append_header(std::string& out, uint32_t field, uint64_t length) {
  append_varint(out, field << 3 | kDelimited);
  append_varint(out, length);
}

void check_model_nesting(std::string_view serialized) {
  check_nesting(Message::model, serialized, 0);
}

void check_node_nesting(std::string_view serialized) {
  check_nesting(Message::node, serialized, 0);
}

std::set<std::string> external_locations(std::string_view serialized) {
  std::set<std::string> locations;
  collect_locations(Message::model, serialized, 0, locations);
  return locations;
}

Extents with_weights(std::string serialized, const Blobs& blobs) {
  std::vector<Patch> patches;
  if (blobs.total_bytes() > 0) splice(Message::model, serialized, blobs, patches);
  const char* start = serialized.data();
  const uint64_t size = serialized.size();
  const auto message = buffer_of(std::move(serialized));
  Extents extents;
  uint64_t done = 0;
  for (Patch& patch : patches) {
    const auto offset = static_cast<uint64_t>(patch.replaced.data() - start);
    extents.append_part(message, done, offset - done);
    extents.append(std::move(patch.header));
    if (patch.blob) extents.append(patch.blob->storage, patch.blob->length);
    done = offset + patch.replaced.size();
  }
  extents.append_part(message, done, size - done);
  return extents;
}

}  // namespace graft::wire
