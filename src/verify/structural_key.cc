#include <algorithm>
#include <map>
#include <set>

#include "graft/text.h"
#include "tensor/storage.h"
#include "verify/region.h"

namespace graft {
namespace {

// Exponents, epsilons, axes and the like: a rule depends on their values, even if it keeps them.
constexpr int64_t kLargestParameter = 8;
constexpr uint64_t kMostBytesHashed = 1 << 20;

// A storage's identity is a formula such as "transposed(8:41@4096,64,32,2)". This splits it into
// punctuation, words, numbers and the names of the files and buffers that the bytes come from.
std::vector<std::string> pieces_of(const Tensor& tensor) {
  std::vector<std::string> pieces(1);
  for (const char c : is_readable(tensor) ? tensor.storage()->identity() : "") {
    if (c == '(' || c == ')' || c == ',') {
      pieces.insert(pieces.end(), {std::string(1, c), ""});
    } else {
      pieces.back() += c;
    }
  }
  return pieces;
}

bool names_source(const std::string& piece) {
  return piece.find_first_of("@#") != std::string::npos;
}

std::set<std::string> sources_of(const Region::Side& side) {
  std::set<std::string> sources;
  const auto add = [&](const Tensor* tensor) {
    if (!tensor) return;
    for (std::string& piece : pieces_of(*tensor))
      if (names_source(piece)) sources.insert(std::move(piece));
  };
  for (const Value* constant : side.constants) add(constant->initializer());
  for (const Node* node : side.nodes) add(node->find<Tensor>("value"));
  return sources;
}

class KeyWriter {
 public:
  explicit KeyWriter(const Region& region) {
    const std::set<std::string> before = sources_of(region.before);
    for (const std::string& source : sources_of(region.after))
      if (before.contains(source)) taken_over_.insert(source);

    for (const Value* input : region.inputs) write(input);
    for (const Type& type : region.types) key_ += to_string(type);
    for (const Region::Side* side : {&region.before, &region.after}) {
      key_ += "\n";
      for (const Value* constant : side->constants) {
        write(constant);
        if (constant->initializer()) write(*constant->initializer());
        if (constant->sparse_initializer()) write(*constant->sparse_initializer());
      }
      for (const Node* node : side->nodes) write(*node);
      write(side->outputs);
    }
  }

  std::string take() { return std::move(key_); }

 private:
  void write(const Node& node) {
    key_ += text("{}@{}", node.op(), node.graph().opsets().version(node.op().domain));
    write(node.inputs());
    for (size_t slot = 0; slot < node.output_count(); ++slot) write(node.output(slot));
    for (const Attribute& attribute : node.attributes) {
      write(attribute.name);
      std::visit([&](const auto& value) { write(value); }, attribute.value);
    }
    key_ += ";";
  }

  void write(const Value* value) {
    key_ += value ? text("%{}", values_.try_emplace(value, values_.size()).first->second) : "%";
  }

  // Weights that both sides take over are keyed by how each side rearranges them, so that every
  // layer's packing is one check. All others count as equal only if their bytes are.
  void write(const Tensor& tensor) {
    const std::vector<std::string> pieces = pieces_of(tensor);
    const bool is_weight = is_readable(tensor) && tensor.size() > kLargestParameter &&
                           (!is_integer(tensor.dtype()) || bit_width(tensor.dtype()) == 8) &&
                           tensor.dtype() != DType::boolean;
    const bool is_taken_over = is_weight && std::ranges::all_of(pieces, [&](const auto& piece) {
                                 return !names_source(piece) || taken_over_.contains(piece);
                               });
    if (!is_taken_over && tensor.byte_size() <= kMostBytesHashed) {
      key_ += content_digest(tensor);
      return;
    }
    key_ += text("{}{}", tensor.dtype(), tensor.shape());
    for (const std::string& piece : pieces)
      key_ += is_taken_over && names_source(piece)
                  ? text("${}", sources_.try_emplace(piece, sources_.size()).first->second)
                  : piece;
  }

  void write(const SparseTensor& tensor) {
    key_ += content_digest(tensor.values) + content_digest(tensor.indices);
    write(tensor.shape);
  }
  void write(const std::string& bytes) { key_ += quote(bytes); }
  void write(int64_t number) { key_ += text("{},", number); }
  void write(float number) { key_ += text("{}f,", number); }
  void write(std::monostate /*nothing*/) {}
  void write(const Graph* /*never in a region*/) {}

  template <class Item>
  void write(const std::vector<Item>& items) {
    key_ += "[";
    for (const Item& item : items) write(item);
    key_ += "]";
  }

  std::string key_;
  std::set<std::string> taken_over_;
  std::map<const Value*, size_t> values_;
  std::map<std::string, size_t> sources_;
};

}  // namespace

std::string structural_key(const Region& region) { return KeyWriter(region).take(); }

}  // namespace graft
