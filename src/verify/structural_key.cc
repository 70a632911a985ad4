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

// Adds the identities of the files and buffers that the bytes come from.
void add_holders(const Storage& storage, std::set<const Storage*>& seen,
                 std::set<std::string>& holders) {
  if (!seen.insert(&storage).second) return;
  if (storage.operation().empty()) holders.insert(storage.identity());
  for (const auto& source : storage.sources()) add_holders(*source, seen, holders);
}

std::set<std::string> holders_of(const std::vector<const Tensor*>& tensors) {
  std::set<const Storage*> seen;
  std::set<std::string> holders;
  for (const Tensor* tensor : tensors)
    if (tensor && is_readable(*tensor)) add_holders(*tensor->storage(), seen, holders);
  return holders;
}

std::set<std::string> holders_of(const Region::Side& side) {
  std::vector<const Tensor*> tensors;
  for (const Value* constant : side.constants) tensors.push_back(constant->initializer());
  for (const Node* node : side.nodes) tensors.push_back(node->find<Tensor>("value"));
  return holders_of(tensors);
}

class KeyWriter {
 public:
  explicit KeyWriter(const Region& region) {
    const std::set<std::string> before = holders_of(region.before);
    for (const std::string& source : holders_of(region.after))
      if (before.contains(source)) taken_over_.insert(source);

    for (const Value* input : region.inputs) write(input);
    for (const Type& type : region.types) key_ += to_string(type);
    for (const auto& [value, tensor] : region.suppositions) {
      write(value);
      write(tensor);
    }
    for (const Region::Side* side : {&region.before, &region.after}) {
      key_ += "\n";
      for (const Value* constant : side->constants) write_constant(constant);
      for (const Node* node : side->nodes) write(*node);
      write(side->outputs);
    }
  }

  std::string take() { return std::move(key_); }

 private:
  void write_constant(const Value* constant) {
    write(constant);
    if (constant->initializer()) write(*constant->initializer());
    if (constant->sparse_initializer()) write(*constant->sparse_initializer());
  }

  void write(const Graph* graph) {
    key_ += "{";
    write(graph->inputs());
    for (const Value* constant : graph->initializers()) write_constant(constant);
    for (const Node* node : graph->nodes()) write(*node);
    write(graph->sink().inputs());
    key_ += "}";
  }

  void write(const Node& node) {
    key_ +=
        text("{}:{}@{}", node.op(), node.overload, node.graph().opsets().version(node.op().domain));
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
    const bool is_weight = is_readable(tensor) && tensor.size() > kLargestParameter &&
                           (!is_integer(tensor.dtype()) || bit_width(tensor.dtype()) == 8) &&
                           tensor.dtype() != DType::boolean;
    const bool is_taken_over =
        is_readable(tensor) && std::ranges::includes(taken_over_, holders_of({&tensor}));
    key_ += text("{}{}", tensor.dtype(), tensor.shape());
    // Also for a parameter, so that a recipe that uses one of several says which.
    if (is_taken_over) write(*tensor.storage());
    if (is_taken_over && is_weight) return;
    key_ += tensor.byte_size() <= kMostBytesHashed || !is_readable(tensor)
                ? content_digest(tensor)
                : tensor.storage()->identity();
  }

  // Storages are numbered as they appear, and a recipe is spelled out the first time.
  void write(const Storage& storage) {
    const auto [found, is_new] = storages_.try_emplace(storage.identity(), storages_.size());
    key_ += text("${}", found->second);
    if (!is_new) return;
    key_ += text("{}(", quote(storage.operation()));
    for (const auto& source : storage.sources()) write(*source);
    key_ += ")";
  }

  void write(const SparseTensor& tensor) {
    key_ += content_digest(tensor.values) + content_digest(tensor.indices);
    write(tensor.shape);
  }
  void write(const std::string& bytes) { key_ += quote(bytes); }
  void write(int64_t number) { key_ += text("{},", number); }
  void write(float number) { key_ += text("{}f,", number); }
  void write(std::monostate /*nothing*/) {}

  template <class Item>
  void write(const std::vector<Item>& items) {
    key_ += "[";
    for (const Item& item : items) write(item);
    key_ += "]";
  }

  std::string key_;
  std::set<std::string> taken_over_;
  std::map<const Value*, size_t> values_;
  std::map<std::string, size_t> storages_;
};

}  // namespace

std::string structural_key(const Region& region) { return KeyWriter(region).take(); }

}  // namespace graft
