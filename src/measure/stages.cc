#include "measure/stages.h"

#include <algorithm>

#include "graft/recipes.h"
#include "ir/copy.h"
#include "ir/symbolic.h"
#include "ir/walk.h"

namespace graft::measure {
namespace {

// Each stage costs a file and a session, so small layers go together.
constexpr double kStageWeights = 8e6;
constexpr int64_t kDefaultsSinceIrVersion = 4;

bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

void widen(Type& type) {
  if (is_half(type.dtype)) type.dtype = DType::float32;
}

void widen(Attribute& attribute) {
  auto* tensor = std::get_if<Tensor>(&attribute.value);
  if (tensor && is_half(tensor->dtype())) *tensor = recipes::cast(*tensor, DType::float32);
  auto* number = std::get_if<int64_t>(&attribute.value);
  const bool is_type =
      attribute.name == "to" || attribute.name == "dtype" || attribute.name == "output_dtype";
  if (number && is_type && is_half(static_cast<DType>(*number)))
    *number = static_cast<int64_t>(DType::float32);
}

// The nodes that `values` come from, back to those values for which `stops` holds.
template <class Stops>
std::unordered_set<const Node*> ancestors(Inputs values, Stops stops) {
  std::unordered_set<const Node*> found;
  while (!values.empty()) {
    const Value* value = values.back();
    values.pop_back();
    if (value && !stops(value) && value->producer() && found.insert(value->producer()).second)
      std::ranges::copy(reads_of(*value->producer()), std::back_inserter(values));
  }
  return found;
}

}  // namespace

void widen_floats(Model& model) {
  for (Graph* graph : all_graphs(model)) {
    for (Value* value : values_of(*graph)) {
      widen(value->declared.type);
      if (const Tensor* tensor = value->initializer(); tensor && is_half(tensor->dtype()))
        graph->set_initializer(value, recipes::cast(*tensor, DType::float32));
    }
    for (Declaration& output : graph->output_declarations) widen(output.type);
    for (Node* node : graph->nodes())
      for (Attribute& attribute : node->attributes) widen(attribute);
  }
}

Stages::Stages(Analysis& analysis, const Inputs& wanted, size_t most_nodes) : analysis_(analysis) {
  const auto needed = ancestors(wanted, [](const Value*) { return false; });
  std::vector<const Node*> nodes;
  for (const Node* node : analysis.model().graph().nodes()) {
    if (std::ranges::none_of(reads_of(*node), [&](const Value* read) { return varies(read); }))
      continue;
    varying_.insert(node);
    if (needed.contains(node)) nodes.push_back(node);
  }
  cut(nodes, most_nodes);
  connect(wanted);
}

bool Stages::varies(const Value* value) const {
  if (!value) return false;
  if (value->producer()) return varying_.contains(value->producer());
  return value->is_input() &&
         (!value->initializer() || analysis_.model().ir_version >= kDefaultsSinceIrVersion);
}

double Stages::weights_of(const Node& node) const {
  double count = 0;
  for (const Value* read : reads_of(node))
    if (const Shape* shape = read && !varies(read) ? analysis_.shape(read) : nullptr)
      count += static_cast<double>(product(*shape).value().value_or(0));
  return count;
}

bool Stages::narrows(const Node& node) const {
  const auto width = [&](const Value* value) {
    const Shape* shape = analysis_.shape(value);
    return shape && !shape->empty() ? shape->back().value().value_or(0) : 0;
  };
  return width(node.input(0)) > 2 * width(node.output()) && width(node.output()) > 0;
}

// What crosses a cut is stored for every token. So a cut goes before a product, and not before one
// that takes a wide input or shares its input with the one before.
void Stages::cut(const std::vector<const Node*>& nodes, size_t most_nodes) {
  constexpr double kLeastOfAProduct = 1 << 16;
  // An input of a stage has to be a tensor of a known type.
  std::unordered_map<const Node*, size_t> position;
  std::vector<size_t> untyped_until(nodes.size());
  for (const Node* node : nodes) {
    const size_t here = position[node] = position.size();
    for (const Value* read : reads_of(*node))
      if (varies(read) && read->producer() && analysis_.dtype(read) == DType::undefined)
        untyped_until[position.at(read->producer())] = here;
  }

  stages_.emplace_back();
  const Value* last_input = nullptr;
  size_t first_cut = 0;
  for (size_t at = 0; at < nodes.size(); ++at) {
    const Node& node = *nodes[at];
    const double weights = weights_of(node), so_far = stages_.back().weights;
    const bool is_product = weights >= kLeastOfAProduct;
    const bool is_good_place = is_product && node.input(0) != last_input && !narrows(node);
    if (at >= first_cut &&
        ((is_good_place && so_far >= kStageWeights) || stages_.back().nodes.size() >= most_nodes))
      stages_.emplace_back();
    if (is_product) last_input = node.input(0);
    first_cut = std::max(first_cut, untyped_until[at] + 1);
    stages_.back().nodes.push_back(&node);
    stages_.back().weights += weights;
    stage_of_[&node] = stages_.size() - 1;
  }
}

void Stages::connect(const Inputs& wanted) {
  const auto home = [&](const Value* value) {
    return value->producer() ? stage_of_.at(value->producer()) : 0;
  };
  Values seen;
  for (const Value* value : wanted)
    if (varies(value) && seen.insert(value).second) stages_[home(value)].wanted.push_back(value);
  seen.clear();
  for (size_t stage = stages_.size(); stage-- > 0;) {
    for (const Node* node : stages_[stage].nodes) {
      for (const Value* read : reads_of(*node)) {
        if (!varies(read) || !read->producer() || home(read) == stage || !seen.insert(read).second)
          continue;
        stages_[home(read)].handed_on.push_back(read);
        stages_[stage].finished.push_back(read);
      }
    }
  }
}

double Stages::share_before(size_t stage) const {
  // A lookup takes no time, however large its table is.
  double before = 0, all = 0;
  for (size_t each = 0; each < stages_.size(); ++each) {
    for (const Node* node : stages_[each].nodes) {
      const double work = 1 + (node->is("Gather") ? 0 : weights_of(*node));
      all += work;
      before += each < stage ? work : 0;
    }
  }
  return all > 0 ? before / all : stage > 0;
}

bool Stages::runs(size_t stage, const Node& node) const {
  const auto found = stage_of_.find(&node);
  return found != stage_of_.end() && found->second == stage;
}

std::unique_ptr<Model> Stages::model_of(size_t stage, const Values& replaceable) const {
  Inputs outputs = handed_on_by(stage);
  for (const Value* value : wanted_of(stage))
    if (value->producer() && std::ranges::count(outputs, value) == 0) outputs.push_back(value);
  const auto is_given = [&](const Value* value) {
    return replaceable.contains(value) ||
           (varies(value) && !(value->producer() && runs(stage, *value->producer())));
  };
  const auto inside = ancestors(outputs, is_given);

  std::unique_ptr<Model> model = copy_without_graph(analysis_.model());
  model->ir_version = std::max(model->ir_version, kDefaultsSinceIrVersion);
  Graph& graph = model->graph();
  graph.name = "stage";
  NodeCopier copier = faithful_copier();
  const auto add_leaf = [&](const Value* original) {
    Value* leaf = graph.make_value(original->name);
    copier.bind(original, leaf);
    const Tensor* tensor =
        replaceable.contains(original) ? analysis_.constant(original) : original->initializer();
    if (tensor) graph.set_initializer(leaf, *tensor);
    if (original->sparse_initializer())
      graph.set_initializer(leaf, *original->sparse_initializer());
    if (!is_given(original)) return;
    leaf->declared.type.dtype = analysis_.dtype(original);
    graph.insert_input(graph.inputs().size(), leaf);
  };
  for (const Node* node : analysis_.model().graph().nodes()) {
    if (!inside.contains(node)) continue;
    for (const Value* read : reads_of(*node))
      if (read && !copier.is_bound(read)) add_leaf(read);
    graph.insert_before(graph.sink(), copier.copy_node(*node, graph));
  }
  // The runtime infers the types, and is not to be held to what the file declared.
  for (Value* value : values_of(graph)) value->listed_at.reset();
  for (const Value* output : outputs) graph.add_output(copier.copy_of(output), {});
  widen_floats(*model);
  return model;
}

}  // namespace graft::measure
