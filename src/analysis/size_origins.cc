#include "analysis/size_origins.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

// More than this many for one value are given up on, which keeps the pass linear.
constexpr size_t kMostOrigins = 64;

// The values whose sizes those of the node's outputs may come from.
Inputs feeders_of(const Node& node) {
  Inputs values = node.inputs();
  for (const Graph* nested : node.subgraphs())
    std::ranges::copy(nested->sink().inputs(), std::back_inserter(values));
  std::erase(values, nullptr);
  return values;
}

// Whether the node's operands have to agree on the axis that is so far from their last.
bool ties_axis_from_end(const Node& node, size_t back, size_t rank) {
  if (node.is("MatMul")) return back > 2;
  if (node.is("Concat")) return normalize_axis(node.int_or("axis", 0), rank) != rank - back;
  return has_trait(node.op(), Trait::broadcasts);
}

bool ties_batches(const Node& node) {
  return node.is("Attention") || node.is(gqa::kOp) || node.is(mha::kOp);
}

}  // namespace

template <class Visit>
void SizeOrigins::for_each_shared_name(const Dim& size, Visit visit) const {
  if (size.value()) return;
  mentions(size, [&](const Symbol& symbol) {
    const auto found = shared_names_.find(symbol.name);
    if (symbol.kind == Symbol::Kind::named && found != shared_names_.end()) visit(found->second);
    return false;
  });
}

SizeOrigins::SizeOrigins(Analysis& analysis) : analysis_(analysis) {
  const Graph& main = analysis.model().graph();
  std::map<std::string, size_t> axes_with;
  for (const Value* input : main.inputs()) {
    const Shape shape = analysis.type(input).shape.value_or(Shape());
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].value()) continue;
      std::vector<Source>& sources = sources_[shape[axis]];
      sources.insert(std::ranges::upper_bound(sources, shape.size(), {}, &Source::rank),
                     {input, axis, shape.size()});
      mentions(shape[axis], [&](const Symbol& symbol) {
        if (symbol.kind == Symbol::Kind::named && ++axes_with[symbol.name] == 2)
          shared_names_.emplace(symbol.name, shared_names_.size());
        return false;
      });
    }
  }
  if (shared_names_.empty()) return;

  origins_.resize(analysis.model().value_count());
  for (const Value* input : main.inputs()) {
    Origins& origins = origins_[input->id()].emplace();
    for (const Dim& size : analysis.type(input).shape.value_or(Shape()))
      for_each_shared_name(size, [&](size_t name) {
        origins.emplace_back(name, leaders_.emplace_back(leaders_.size()));
      });
  }
  for (const Graph* graph : graphs_under(main))
    for (const Node* node : graph->nodes()) origins_of(node->output());
}

const SizeOrigins::Source* SizeOrigins::source_of(const Dim& size, const Value* holder) {
  const auto found = sources_.find(size);
  if (found == sources_.end()) return nullptr;
  for (const Source& source : found->second) {
    bool agrees = true;
    for_each_shared_name(size, [&](size_t name) {
      const std::optional<size_t> group = group_of(holder, name);
      agrees = agrees && group && group == group_of(source.input, name);
    });
    if (agrees) return &source;
  }
  return nullptr;
}

size_t SizeOrigins::leader_of(size_t axis) {
  while (leaders_[axis] != axis) axis = leaders_[axis] = leaders_[leaders_[axis]];
  return axis;
}

std::optional<size_t> SizeOrigins::group_of(const Value* value, size_t name) {
  std::optional<size_t> group;
  for (const auto& [its_name, axis] : origins_of(value)) {
    if (its_name != name) continue;
    if (group && *group != leader_of(axis)) return std::nullopt;
    group = leader_of(axis);
  }
  return group;
}

const SizeOrigins::Origins& SizeOrigins::origins_of(const Value* value) {
  static const Origins none;
  origins_.resize(analysis_.model().value_count());
  const auto is_open = [&](const Value* each) { return each->producer() && !origins_[each->id()]; };
  if (!value) return none;
  // An explicit stack, since a graph may be one chain of a million nodes.
  for (Inputs pending(is_open(value) ? 1 : 0, value); !pending.empty();) {
    const Value* next = pending.back();
    const size_t waiting = pending.size();
    if (is_open(next)) {
      std::ranges::copy_if(feeders_of(*next->producer()), std::back_inserter(pending), is_open);
      if (pending.size() > waiting) continue;
      settle(*next->producer());
    }
    pending.pop_back();
  }
  const std::optional<Origins>& origins = origins_[value->id()];
  return origins ? *origins : none;
}

void SizeOrigins::settle(const Node& node) {
  tie_operands(node);
  Origins offered;
  for (const Value* feeder : feeders_of(node))
    for (const auto& [name, axis] : origins_of(feeder)) offered.emplace_back(name, leader_of(axis));
  std::ranges::sort(offered);
  offered.erase(std::unique(offered.begin(), offered.end()), offered.end());
  if (offered.size() > kMostOrigins) offered = unknown_origins(offered);

  for (size_t slot = 0; slot < node.output_count(); ++slot) {
    if (!node.output(slot)) continue;
    const Facts& facts = analysis_.facts(node.output(slot));
    Origins& origins = origins_[node.output(slot)->id()].emplace();
    for (const std::optional<Shape>* sizes : {&facts.type.shape, &facts.contents})
      for (size_t i = 0; *sizes && i < (*sizes)->size(); ++i)
        for_each_shared_name((**sizes)[i], [&](size_t name) {
          if (std::ranges::count(origins, name, &Origin::first) == 0)
            std::ranges::copy_if(offered, std::back_inserter(origins),
                                 [&](const Origin& origin) { return origin.first == name; });
        });
  }
}

// For each of these names, an axis that no input has.
SizeOrigins::Origins SizeOrigins::unknown_origins(const Origins& known) {
  Origins origins;
  for (const auto& [name, axis] : known)
    if (origins.empty() || origins.back().first != name)
      origins.emplace_back(name, leaders_.emplace_back(leaders_.size()));
  return origins;
}

void SizeOrigins::tie_operands(const Node& node) {
  for (size_t slot = 1; slot < node.input_count(); ++slot) {
    const Value* first = node.input(node.is("Where") && slot == 2 ? 1 : 0);
    const Shape *a = analysis_.shape(first), *b = analysis_.shape(node.input(slot));
    if (!a || !b || a->empty() || b->empty()) continue;
    if (ties_batches(node) && a->front() == b->front()) tie(first, node.input(slot), a->front());
    for (size_t back = 1; back <= std::min(a->size(), b->size()); ++back) {
      const Dim& size = (*a)[a->size() - back];
      if (!size.value() && size == (*b)[b->size() - back] &&
          ties_axis_from_end(node, back, a->size()))
        tie(first, node.input(slot), size);
    }
  }
}

// Origins are kept for a value and not for each axis. So where a name has several and is on
// several axes, as in the scores of a query against a document, it is not known which one is met.
void SizeOrigins::tie(const Value* a, const Value* b, const Dim& size) {
  for_each_shared_name(size, [&](size_t name) {
    const auto is_clear = [&](const Value* value) {
      size_t axes = 0;
      for (const Dim& each : *analysis_.shape(value))
        for_each_shared_name(each, [&](size_t other) { axes += other == name ? 1 : 0; });
      return axes == 1 || group_of(value, name);
    };
    if (!is_clear(a) || !is_clear(b)) return;
    std::optional<size_t> leader;
    for (const Value* value : {a, b})
      for (const auto& [its_name, axis] : origins_of(value))
        if (its_name == name) leader = leaders_[leader_of(axis)] = leader.value_or(leader_of(axis));
  });
}

}  // namespace graft
