#include "surgeons/lowering/function_calls.h"

#include <algorithm>
#include <optional>
#include <span>
#include <unordered_map>

#include "ir/walk.h"
#include "ops/schema.h"
#include "surgeons/lowering/lowering.h"

namespace graft::lowering {
namespace {

constexpr uint64_t kBytesPerNode = 512;

// Tensors are shared by their copies, and graphs are counted node by node.
uint64_t bytes_in(const AttributeValue& value) {
  return std::visit(
      []<class T>(const T& held) -> uint64_t {
        uint64_t bytes = 0;
        if constexpr (std::is_same_v<T, std::vector<std::string>>)
          for (const std::string& word : held) bytes += word.size();
        if constexpr (requires { held.front(); }) bytes += std::span(held).size_bytes();
        return bytes;
      },
      value);
}

template <class... Kinds>
bool same_among(const AttributeValue& a, const AttributeValue& b) {
  return a.index() == b.index() &&
         ((std::holds_alternative<Kinds>(a) && std::get<Kinds>(a) == std::get<Kinds>(b)) || ...);
}

bool same_value(const AttributeValue& a, const AttributeValue& b) {
  return same_among<int64_t, float, std::string, Ints, std::vector<float>,
                    std::vector<std::string>>(a, b);
}

// A runtime prefers its own kernel to such a function, so nothing has tested the body.
bool stands_in_for_kernel(const Function& function) {
  return function.domain.empty() || function.domain == kMicrosoftDomain;
}

[[noreturn]] void throw_uncovered(const Node& call, const Function& callee,
                                  const std::string& what) {
  throw Error(
      text("cannot inline {}: the body of {} {}", call, describe(callee), what),
      "the model would compute something else; export it with a body that covers this call");
}

std::vector<const Node*> nodes_under(const Graph& root) {
  std::vector<const Node*> nodes;
  for (const Graph* graph : graphs_under(root))
    for (const Node* node : graph->nodes()) nodes.push_back(node);
  return nodes;
}

}  // namespace

uint64_t weight_of(const Node& node) {
  uint64_t bytes = node.name.size() + node.op_type.size() + node.domain.size() +
                   node.carried.size() + node.input_count() * sizeof(Use);
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (node.output(slot)) bytes += sizeof(Value) + node.output(slot)->name.size();
  for (const Attribute& attribute : node.attributes)
    bytes += attribute.name.size() + attribute.carried.size() + bytes_in(attribute.value);
  return 1 + bytes / kBytesPerNode;
}

void throw_too_large() {
  throw Error(
      text("inlining the model's functions would add more than {} nodes", kMostInlinedNodes),
      "keep the functions, or look for one that calls others many times over");
}

std::string describe(const Function& function) {
  const std::string name = text("function {}", OpId(function.name, function.domain));
  return function.overload.empty() ? name
                                   : text("{} (overload {})", name, quote(function.overload));
}

const Attribute* default_of(const Function& function, std::string_view attribute) {
  const auto found = std::ranges::find(function.defaults, attribute, &Attribute::name);
  // Some exporters write a reference here, which has nothing to refer to.
  return found == function.defaults.end() || !found->reference.empty() ? nullptr : &*found;
}

FunctionCalls::FunctionCalls(const Model& model) : model_(model) {
  for (const auto& function : model.functions) {
    const std::string_view domain =
        function->domain == "ai.onnx" ? std::string_view() : function->domain;
    if (!functions_.try_emplace({domain, function->name, function->overload}, function.get())
             .second)
      throw Error(text("{} is defined twice", describe(*function)));
  }
}

const Function* FunctionCalls::definition_of(const Node& node) const {
  const auto found = functions_.find({node.op().domain, node.op_type, node.overload});
  return found == functions_.end() ? nullptr : found->second;
}

const Function* FunctionCalls::callee_of(const Node& node) const {
  const Function* function = definition_of(node);
  return function && !find_runtime_lowering(node) && !is_standard(node.op(), model_.opsets)
             ? function
             : nullptr;
}

void FunctionCalls::check_expansion() const {
  struct Visit {
    const Function* function;  // Null for the main graph, whose own nodes are not added.
    std::vector<const Node*> pending;
    uint64_t size = 0;
  };
  // A function that has no size yet is on the path. That is a stack, since calls may chain far.
  std::unordered_map<const Function*, std::optional<uint64_t>> sizes;
  for (std::vector<Visit> path = {{nullptr, nodes_under(model_.graph())}}; !path.empty();) {
    Visit& visit = path.back();
    if (visit.pending.empty()) {
      sizes[visit.function] = visit.size;
      path.pop_back();
      continue;
    }
    const Node& node = *visit.pending.back();
    if (const Function* callee = callee_of(node)) {
      const auto [entry, is_new] = sizes.try_emplace(callee);
      if (is_new) {
        path.push_back({callee, nodes_under(*callee->body)});
        continue;
      }
      if (!entry->second)
        throw Error(text("{} calls itself, by way of {} in {}", describe(*callee), node,
                         describe(*visit.function)),
                    "ONNX does not permit recursive functions");
      visit.size += *entry->second;
    }
    if (visit.function) visit.size += weight_of(node);
    if (visit.size > kMostInlinedNodes) throw_too_large();
    visit.pending.pop_back();
  }
}

FunctionCalls::Usage& FunctionCalls::usage_of(const Function& function) {
  const auto [entry, is_new] = usages_.try_emplace(&function);
  if (is_new)
    for (const Node* node : nodes_under(*function.body))
      for (const Attribute& attribute : node->attributes)
        if (!attribute.reference.empty()) entry->second.referenced.push_back(attribute.reference);
  return entry->second;
}

void FunctionCalls::check_attribute(const Node& call, const Function& callee,
                                    const Attribute& given) {
  Usage& usage = usage_of(callee);
  if (std::ranges::count(usage.referenced, given.name) > 0) return;
  if (std::ranges::count(callee.parameters, given.name) == 0 &&
      std::ranges::count(callee.defaults, given.name, &Attribute::name) == 0)
    throw_uncovered(call, callee, text("has no attribute {}", quote(given.name)));
  if (!stands_in_for_kernel(callee)) return;
  const Attribute* fallback = default_of(callee, given.name);
  const auto [entry, is_new] =
      usage.built_in.try_emplace(given.name, fallback ? fallback->value : given.value);
  if ((fallback || !is_new) && !same_value(entry->second, given.value))
    throw_uncovered(call, callee,
                    text("ignores the attribute {}, which has another value in {}",
                         quote(given.name), fallback ? "its definition" : "another call"));
}

void FunctionCalls::check_coverage(const Node& call, const Function& callee) {
  const Graph& body = *callee.body;
  for (size_t slot = 0; slot < call.input_count(); ++slot) {
    if (!call.input(slot)) continue;
    if (slot >= body.inputs().size())
      throw_uncovered(call, callee, text("has no input {}, for {}", slot, call.input(slot)));
    if (stands_in_for_kernel(callee) && body.inputs()[slot]->uses().empty())
      throw_uncovered(call, callee, text("ignores input {}, {}", slot, call.input(slot)));
  }
  for (size_t slot = 0; slot < call.output_count(); ++slot)
    if (call.output_is_used(slot) && !body.sink().input(slot))
      throw_uncovered(call, callee, text("has no output {}, for {}", slot, call.output(slot)));
  for (const Attribute& given : call.attributes) check_attribute(call, callee, given);
}

}  // namespace graft::lowering
