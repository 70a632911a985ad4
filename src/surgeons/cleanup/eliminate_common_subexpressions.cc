#include <algorithm>
#include <array>
#include <unordered_map>

#include "base/string_map.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"
#include "ops/schema.h"
#include "rewrite/engine.h"
#include "tensor/storage.h"

namespace graft::surgeons {
namespace {

// Larger constants are equal only to themselves; merging weights is DeduplicateInitializers' job.
constexpr uint64_t kLargestComparedBytes = 256;

bool is_comparable(const Tensor& tensor) {
  return is_readable(tensor) && tensor.byte_size() <= kLargestComparedBytes;
}

// A runtime wants a DequantizeLinear for each reader, and an Identity may be naming an output.
bool may_merge(const Node& node) {
  if (may_be_random(node.op()) || node.is("DequantizeLinear") || node.is("Identity")) return false;
  return find_runtime_op(node.op()) ||
         (node.op().domain.empty() && is_standard(node.op(), node.graph().opsets()));
}

// Each `append` adds an unambiguous encoding to a key, or says that there is none.
template <class T>
bool append(std::string& key, const T& item) {
  if constexpr (std::is_arithmetic_v<T>) {
    key.append(reinterpret_cast<const char*>(&item), sizeof(item));
    return true;
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return is_comparable(item) && append(key, static_cast<int>(item.dtype())) &&
           append(key, item.shape()) && append(key, item.bytes());
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    append(key, item.size());
    key += item;
    return true;
  } else if constexpr (std::ranges::sized_range<T>) {
    append(key, item.size());
    return std::ranges::all_of(item, [&](const auto& element) { return append(key, element); });
  } else {
    return std::is_same_v<T, std::monostate>;
  }
}

class ValueNumbering {
 public:
  explicit ValueNumbering(Rewriter& rewriter) : rewriter_(rewriter) {}

  void visit(const Node& node) {
    std::optional<std::string> key = key_of(node);
    if (!key) return;
    const Node* twin = find_twin(node, *key);
    if (twin && may_merge(node) &&
        rewriter_.rewrite(node, [&](Match&, Edit& edit) { return edit.replace(node, *twin); }))
      return;
    seen_[&node.graph()].insert_or_assign(*std::move(key), &node);
  }

 private:
  // Small initializers that hold the same have the same number.
  int64_t number_of(const Value* value) {
    if (!value) return -1;
    if (!value->initializer() || value->is_input() || !is_comparable(*value->initializer()))
      return value->id();
    const auto [entry, is_new] = initializer_numbers_.try_emplace(value->id(), value->id());
    if (std::string key; is_new && append(key, *value->initializer()))
      entry->second = numbers_by_content_.try_emplace(std::move(key), value->id()).first->second;
    return entry->second;
  }

  std::optional<std::string> key_of(const Node& node) {
    if (!node.output()) return std::nullopt;
    Ints operands;
    for (size_t slot = 0; slot < node.input_count(); ++slot)
      operands.push_back(number_of(node.input(slot)));
    if (commutes(node) && !has_trait(node.op(), Trait::disputed_on_nan))
      std::ranges::sort(operands);

    std::string key;
    append(key, std::array<std::string_view, 3>{node.op().domain, node.op_type, node.overload});
    append(key, operands);
    append(key, node.output_count());
    for (size_t slot = 0; slot < node.output_count(); ++slot)
      append(key, node.output(slot) != nullptr);

    std::vector<const Attribute*> attributes;
    for (const Attribute& attribute : node.attributes) attributes.push_back(&attribute);
    std::ranges::sort(attributes, {}, &Attribute::name);
    for (const Attribute* attribute : attributes) {
      append(key, attribute->name);
      append(key, attribute->reference);
      append(key, attribute->value.index());
      if (!std::visit([&](const auto& value) { return append(key, value); }, attribute->value))
        return std::nullopt;
    }
    return key;
  }

  // A nested graph sees what comes before its holder. It keeps its own Constant nodes, since
  // ONNX's shape inference does not look outside for them.
  const Node* find_twin(const Node& node, const std::string& key) {
    for (const Node* at = &node; at; at = node.is("Constant") ? nullptr : at->graph().parent()) {
      const auto& earlier = seen_[&at->graph()];
      const auto found = earlier.find(key);
      if (found != earlier.end() && found->second->is_linked() && found->second->precedes(*at))
        return found->second;
    }
    return nullptr;
  }

  Rewriter& rewriter_;
  std::unordered_map<const Graph*, StringMap<std::string, const Node*>> seen_;
  std::unordered_map<uint32_t, int64_t> initializer_numbers_;
  StringMap<std::string, int64_t> numbers_by_content_;
};

void merge_nodes(Rewriter& rewriter) {
  ValueNumbering numbering(rewriter);
  for (const Node* node : rewritable_nodes(rewriter.model()))
    if (node->is_linked()) numbering.visit(*node);
}

}  // namespace

Surgeon eliminate_common_subexpressions() {
  return {.name = "EliminateCommonSubexpressions",
          .summary = "Merges the nodes that compute the same thing from the same inputs.",
          .run = merge_nodes};
}

}  // namespace graft::surgeons
