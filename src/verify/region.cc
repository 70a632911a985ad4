#include "verify/region.h"

#include <algorithm>
#include <array>
#include <map>
#include <queue>
#include <set>
#include <unordered_set>

#include "analysis/analysis.h"
#include "base/strings.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

// Beyond the first limit whatever both sides read is cut off; beyond the second the search ends.
constexpr size_t kMostSharedNodes = 1000;
constexpr size_t kMostNodes = 20000;
constexpr uint64_t kMostWeightBytes = uint64_t{4} << 30;

// A table beyond either limit holds embeddings, not rotations.
constexpr int64_t kWidestRotationTable = 512;
constexpr uint64_t kLargestRotationTable = 64 << 20;

template <size_t N>
bool is_among(const Node& node, const std::array<OpId, N>& ops) {
  return std::ranges::find(ops, node.op()) != ops.end();
}

// A rule may rely on what these do to a value that it keeps: rounding, repeating, joining.
bool only_moves(const Node& node) {
  constexpr std::array<OpId, 12> kMoves = {"Cast",    "CastLike", "Concat",    "Expand",
                                           "Flatten", "Identity", "Reshape",   "Slice",
                                           "Squeeze", "Tile",     "Transpose", "Unsqueeze"};
  return is_among(node, kMoves);
}

// A rule may rely on the angles of a rotation coming in equal pairs.
bool is_rotation_table(const Node& node) { return node.is("Cos") || node.is("Sin"); }

bool reads_only_type(const Node& node, size_t slot) {
  return node.is("Shape") || node.is("Size") || (node.is("CastLike") && slot == 1);
}

// A node that holds or calls a graph may hide any amount of work.
bool is_plain_operator(const Node& node) {
  const std::string_view domain = node.op().domain;
  const auto is_called = [&](const auto& function) {
    return node.is({function->name, function->domain});
  };
  return node.subgraphs().empty() && !has_attribute_references(node) &&
         (domain.empty() || domain == kMicrosoftDomain ||
          std::ranges::none_of(node.graph().model().functions, is_called));
}

bool applies_weights(const Node& node, Analysis& analysis) {
  const auto is_matrix = [&](const Value* value) {
    const Shape* shape = analysis.shape(value);
    return shape && shape->size() >= 2 && shape->back().value().value_or(0) > 1 &&
           (*shape)[shape->size() - 2].value().value_or(0) > 1;
  };
  if (node.is("MatMul")) return is_matrix(node.input(1));
  if (node.is("Gather")) {
    const Tensor* table = analysis.constant(node.input(0));
    return table && table->shape().size() == 2 &&
           (table->shape()[1] > kWidestRotationTable || table->byte_size() > kLargestRotationTable);
  }
  constexpr std::array<OpId, 5> kWeighted = {"Conv", "Gemm", "LayerNormalization",
                                             "RMSNormalization", "SimplifiedLayerNormalization"};
  return is_among(node, kWeighted) || !node.op().domain.empty() || !node.subgraphs().empty();
}

bool is_supposed(const std::vector<std::pair<const Value*, Tensor>>& suppositions,
                 const Value* value) {
  return std::ranges::any_of(suppositions, [&](const auto& each) { return each.first == value; });
}

size_t depth_of(const Graph& graph) {
  size_t depth = 0;
  for (const Node* holder = graph.parent(); holder; holder = holder->graph().parent()) ++depth;
  return depth;
}

// Walks back from the replaced values and their replacements at once, latest node first, so that
// by the time that a node is reached it is known which sides need it.
class Frontier {
 public:
  Frontier(const StagedRewrite& rewrite, RegionCutter& cutter)
      : rewrite_(rewrite), cutter_(cutter), kept_(rewrite.matched.begin(), rewrite.matched.end()) {}

  /// The nodes that are inside the region. Null if there are too many.
  std::optional<std::unordered_set<const Node*>> search() {
    for (const auto& [original, replacement] : rewrite_.replacements) {
      kept_.insert(original->producer());
      reach(original, kBefore);
      reach(replacement, kAfter);
    }
    while (!staged_.empty()) {
      const Node* node = staged_.back();
      staged_.pop_back();
      include(*node, kAfter);
    }
    for (; !pending_.empty() && inside_.size() <= kMostNodes; pending_.pop()) {
      const Node& node = *pending_.top();
      uint8_t sides = 0;
      bool needed = false;
      for (size_t slot = 0; slot < node.output_count(); ++slot) {
        const auto found = readers_.find(node.output(slot));
        if (found == readers_.end()) continue;
        sides |= found->second;
        needed = needed || !can_cut(found->first, found->second);
      }
      // What it reads comes earlier, so the node stays on top.
      if (needed) include(node, sides);
    }
    if (!pending_.empty()) return std::nullopt;
    return std::move(inside_);
  }

 private:
  enum Sides : uint8_t { kTypeOnly = 0, kBefore = 1, kAfter = 2, kBoth = 3 };

  struct Earlier {
    bool operator()(const Node* a, const Node* b) const {
      if (&a->graph() == &b->graph()) return a->precedes(*b);
      return std::pair(depth_of(a->graph()), &a->graph()) <
             std::pair(depth_of(b->graph()), &b->graph());
    }
  };

  void reach(const Value* value, uint8_t sides) {
    if (!value || is_supposed(rewrite_.suppositions, value)) return;
    readers_[value] |= sides;
    const Node* node = value->producer();
    if (!node || !seen_.insert(node).second) return;
    if (node->is_linked()) {
      pending_.push(node);
    } else {
      staged_.push_back(node);
    }
  }

  void include(const Node& node, uint8_t sides) {
    inside_.insert(&node);
    for (size_t slot = 0; slot < node.input_count(); ++slot)
      reach(node.input(slot), reads_only_type(node, slot) ? uint8_t{kTypeOnly} : sides);
    if (node.subgraphs().empty()) return;
    for (const Value* value : reads_of(node)) reach(value, sides);
  }

  bool can_cut(const Value* value, uint8_t sides) {
    const Node& node = *value->producer();
    const Type& type = rewrite_.analysis.type(value);
    if (sides == kBefore || sides == kAfter || kept_.contains(&node)) return false;
    if (type.dtype == DType::undefined || !type.shape) return false;
    if (!is_plain_operator(node) || inside_.size() > kMostSharedNodes) return true;
    return cutter_.is_activation(value, rewrite_.analysis) &&
           (sides == kTypeOnly || (!only_moves(node) && !is_rotation_table(node)));
  }

  const StagedRewrite& rewrite_;
  RegionCutter& cutter_;
  std::unordered_set<const Node*> kept_;
  std::unordered_set<const Node*> seen_;
  std::unordered_set<const Node*> inside_;
  std::unordered_map<const Value*, uint8_t> readers_;
  std::vector<const Node*> staged_;
  std::priority_queue<const Node*, std::vector<const Node*>, Earlier> pending_;
};

// Depth first from the outputs, which gives equal regions an equal order wherever they lie.
void collect(const std::unordered_set<const Node*>& inside, Region::Side& side, Region& region) {
  Inputs& inputs = region.inputs;
  std::unordered_set<const void*> seen;
  // Each node with what it reads and has not been entered yet, in reverse.
  std::vector<std::pair<const Node*, Inputs>> path;
  const auto enter = [&](const Value* value) {
    if (is_supposed(region.suppositions, value)) return;
    if (const Node* node = value->producer(); inside.contains(node)) {
      if (seen.insert(node).second)
        std::ranges::reverse(path.emplace_back(node, reads_of(*node)).second);
    } else if (seen.insert(value).second) {
      const bool overridable = value->is_input() && value->graph().model().ir_version >= 4;
      if (value->initializer() || value->sparse_initializer()) side.constants.push_back(value);
      if ((overridable || !(value->initializer() || value->sparse_initializer())) &&
          std::ranges::find(inputs, value) == inputs.end())
        inputs.push_back(value);
    }
  };
  for (const Value* output : side.outputs) {
    for (enter(output); !path.empty();) {
      auto& [node, unread] = path.back();
      if (!unread.empty()) {
        const Value* next = unread.back();
        unread.pop_back();
        enter(next);
      } else {
        side.nodes.push_back(node);
        path.pop_back();
      }
    }
  }
}

/// What the model's inputs say about sizes.
struct Context {
  std::set<std::string> symbols;
  /// Those that tell which symbol is the batch, the new tokens, the past and the total.
  Inputs inputs;

  explicit Context(const Model& model) {
    std::set<std::string> covered;
    for (const Value* input : model.graph().inputs()) {
      bool tells_more = false;
      for (const Dim& size : input->declared.type.shape.value_or(Shape())) {
        tells_more = (!size.value() && covered.insert(to_string(size)).second) || tells_more;
        if (const Symbol* symbol = as_symbol(size);
            symbol && symbol->name.find_first_of("{}") == std::string::npos)
          symbols.insert(symbol->name);
      }
      if (tells_more && !input->initializer()) inputs.push_back(input);
    }
  }

  static const Context& of(Analysis& analysis) {
    return analysis.cached([&] { return Context(analysis.model()); });
  }
};

// Spells sizes so that they can be worked out from those of the model's inputs. Any other symbol
// is numbered, which keeps a layer's own names out of the key.
class SizeSpeller {
 public:
  explicit SizeSpeller(const Context& context) : declared_(context.symbols) {}

  Type respelled(Type type) {
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      Dim& size = (*type.shape)[axis];
      const Symbol* symbol = as_symbol(size);
      if (!size.value())
        size = Dim::named(symbol && !is_function(*symbol) ? name_of(*symbol) : expression(size));
    }
    return type;
  }

 private:
  static bool is_function(const Symbol& symbol) { return symbol.args.size() == 2; }

  std::string name_of(const Symbol& symbol) {
    if (symbol.kind == Symbol::Kind::named && declared_.contains(symbol.name)) return symbol.name;
    return text("size#{}", numbers_.try_emplace(symbol.name, numbers_.size()).first->second);
  }

  std::string expression(const Symbol& symbol) {
    if (!is_function(symbol)) return "{" + name_of(symbol) + "}";
    const std::string a = expression(symbol.args[0]), b = expression(symbol.args[1]);
    if (symbol.kind == Symbol::Kind::floor_div) return text("(({})//({}))", a, b);
    return text("{}({},{})", symbol.kind == Symbol::Kind::min ? "min" : "max", a, b);
  }

  std::string expression(const Dim& size) {
    std::vector<std::string> terms;
    for (const Term& term : Polynomial::terms(size)) {
      std::vector<std::string> factors;
      if (term.coefficient != 1) factors.push_back(std::to_string(term.coefficient));
      for (const SymbolPtr& factor : term.factors) factors.push_back(expression(*factor));
      terms.push_back(join(factors, "*"));
    }
    if (terms.empty() || Polynomial::offset(size) != 0)
      terms.push_back(std::to_string(Polynomial::offset(size)));
    return join(terms, "+");
  }

  const std::set<std::string>& declared_;
  std::map<std::string, size_t> numbers_;
};

bool has_symbol(const Facts& facts, const Symbol& wanted) {
  const auto holds = [&](const Dim& size) {
    return mentions(size, [&](const Symbol& own) { return Polynomial::compare(own, wanted) == 0; });
  };
  return std::ranges::any_of(facts.type.shape.value_or(Shape()), holds) ||
         std::ranges::any_of(facts.contents.value_or(Shape()), holds);
}

// A made-up input cannot have a size that the region finds for itself, as NonZero does.
bool takes_size_from_inside(const Value* input, const Region& region, Analysis& analysis) {
  const auto arises_inside = [&](const Symbol& symbol) {
    const auto has_it = [&](const Value* value) {
      return has_symbol(analysis.facts(value), symbol);
    };
    return symbol.kind == Symbol::Kind::fresh &&
           std::ranges::any_of(region.before.nodes, [&](const Node* node) {
             return has_it(node->output()) && std::ranges::none_of(node->inputs(), has_it);
           });
  };
  return std::ranges::any_of(analysis.type(input).shape.value_or(Shape()),
                             [&](const Dim& size) { return mentions(size, arises_inside); });
}

std::string obstacle_in(const Region& region, Analysis& analysis) {
  for (const Value* input : region.inputs)
    if (takes_size_from_inside(input, region, analysis))
      return text("a size of {} depends on what is computed beside it", input);
  for (size_t i = 0; i < region.inputs.size(); ++i)
    if (region.types[i].dtype == DType::undefined || !region.types[i].shape)
      return text("the type or rank of {} is unknown", region.inputs[i]);
  for (const Region::Side* side : {&region.before, &region.after}) {
    for (const Node* node : side->nodes)
      if (has_attribute_references(*node)) return text("{} cannot be run outside the model", *node);
    uint64_t bytes = 0;
    for (const Value* constant : side->constants)
      bytes += constant->initializer() ? constant->initializer()->byte_size() : 0;
    if (bytes > kMostWeightBytes && side->samples.empty())
      return text("it holds {} of weights", format_bytes(bytes));
  }
  return {};
}

}  // namespace

bool RegionCutter::is_activation(const Value* value, Analysis& analysis) {
  // An explicit stack, since a graph may be one chain of a million nodes.
  for (Inputs pending = {value}; !pending.empty();) {
    const Value* next = pending.back();
    const Node* node = next->producer();
    const DType dtype = analysis.dtype(next);
    const size_t waiting = pending.size();
    bool active = false;
    if (activations_.contains(next)) {
      active = activations_[next];
    } else if (is_float(dtype) || dtype == DType::undefined) {
      active = node ? applies_weights(*node, analysis) : next->is_input() && !next->initializer();
      for (size_t slot = 0; node && !active && slot < node->input_count(); ++slot) {
        const Value* input = node->input(slot);
        if (!input || reads_only_type(*node, slot)) continue;
        const auto known = activations_.find(input);
        if (known == activations_.end()) {
          pending.push_back(input);
          break;
        }
        active = known->second;
      }
    }
    if (pending.size() > waiting) continue;
    activations_[next] = active;
    pending.pop_back();
  }
  return activations_[value];
}

Region RegionCutter::cut(const StagedRewrite& rewrite) {
  Region region{.suppositions = rewrite.suppositions};
  region.before.absent_inputs = rewrite.added_inputs;
  region.after.absent_inputs = rewrite.removed_inputs;
  for (const auto& [original, replacement] : rewrite.replacements) {
    if (original->uses().empty() && original != rewrite.replacements.front().first) continue;
    region.before.outputs.push_back(original);
    region.after.outputs.push_back(replacement);
  }
  const auto inside = Frontier(rewrite, *this).search();
  if (!inside) return {.obstacle = text("it reaches over more than {} nodes", kMostNodes)};
  collect(*inside, region.before, region);
  collect(*inside, region.after, region);
  const Context& context = Context::of(rewrite.analysis);
  for (const Value* input : context.inputs)
    if (!region.inputs.empty() && std::ranges::count(region.inputs, input) == 0)
      region.inputs.push_back(input);

  SizeSpeller speller(context);
  for (const Value* input : region.inputs)
    region.types.push_back(speller.respelled(rewrite.analysis.type(input)));
  std::vector<Type> types_after;
  for (size_t i = 0; i < region.before.outputs.size(); ++i) {
    const Type& before = rewrite.analysis.type(region.before.outputs[i]);
    const Type& after = rewrite.analysis.type(region.after.outputs[i]);
    Type type = speller.respelled(before.dtype == DType::undefined ? after : before);
    region.types.push_back(type);
    if (after.dtype != DType::undefined) type.dtype = after.dtype;
    types_after.push_back(std::move(type));
  }
  region.types.insert(region.types.end(), types_after.begin(), types_after.end());
  sample_weights(region, rewrite.analysis);
  region.obstacle = obstacle_in(region, rewrite.analysis);
  return region;
}

}  // namespace graft
