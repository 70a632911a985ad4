#include <algorithm>
#include <set>

#include "ir/copy.h"
#include "ops/runtime_ops.h"
#include "rewrite/names.h"
#include "verify/region.h"

namespace graft {
namespace {

// The first in which an initializer need not be an input.
constexpr int64_t kOldestIrVersion = 4;

class SideBuilder {
 public:
  SideBuilder(const Region& region, Model& model)
      : region_(region),
        graph_(model.graph()),
        names_(model),
        copier_({.on_value = [this](const Value& original, Value& copy) { name(original, copy); },
                 .on_node = [this](const Node& original, Node&) { provide_for(original); }}) {}

  void build(const Region::Side& side) {
    // The interface is named first, so that it comes out the same on both sides.
    const Type* type = region_.types.data();
    for (const Value* input : region_.inputs) {
      const Type& declared = *type++;
      if (std::ranges::count(side.absent_inputs, input) > 0) continue;
      Value* copy = leaf_for(input);
      copy->declared.type = declared;
      graph_.insert_input(graph_.inputs().size(), copy);
    }
    std::vector<std::string> output_names;
    for (const Value* original : region_.before.outputs)
      output_names.push_back(names_.for_value(original->name));
    if (&side == &region_.after) type += output_names.size();

    for (const auto& [value, tensor] : region_.suppositions)
      graph_.set_initializer(leaf_for(value), tensor);
    for (const Value* constant : side.constants) add_constant(constant, side);
    for (const Node* node : side.nodes)
      graph_.insert_before(graph_.sink(), copier_.copy_node(*node, graph_));
    for (size_t i = 0; i < side.outputs.size(); ++i) {
      Value* output = copier_.copy_of(side.outputs[i]);
      if (!output->producer() || output->is_output()) {
        Node& identity = *graph_.make_node("Identity");
        identity.set_input(0, output);
        output = identity.add_output(0);
        graph_.insert_before(graph_.sink(), identity);
      }
      output->name = output_names[i];
      graph_.add_output(output, {*type++});
    }
  }

 private:
  void name(const Value& original, Value& copy) {
    copy.name = names_.for_value(original.name.empty() ? "new" : original.name);
  }

  Value* leaf_for(const Value* original) {
    if (!copier_.is_bound(original)) {
      copier_.bind(original, graph_.make_value({}));
      name(*original, *copier_.copy_of(original));
    }
    return copier_.copy_of(original);
  }

  void add_constant(const Value* constant, const Region::Side& side) {
    Value* copy = leaf_for(constant);
    if (constant->initializer()) {
      const bool is_cut = side.samples.contains(constant);
      graph_.set_initializer(copy, is_cut ? side.samples.at(constant) : *constant->initializer());
    } else {
      graph_.set_initializer(copy, *constant->sparse_initializer());
    }
  }

  // Imports the node's domain, and brings in the function that it calls. The runtime has its own
  // kernel for a function that has the name of one of its operators.
  void provide_for(const Node& node) {
    const std::string_view domain = node.op().domain;
    if (graph_.opsets().version(domain) == 0)
      graph_.opsets().imports.push_back(
          {std::string(domain), std::max<int64_t>(node.graph().opsets().version(domain), 1)});
    if (domain.empty() || find_runtime_op(node)) return;
    for (const auto& function : node.graph().model().functions)
      if (node.is({function->name, function->domain}) && node.overload == function->overload &&
          functions_.insert(function.get()).second)
        add_function(*function);
  }

  void add_function(const Function& original) {
    Model& model = graph_.model();
    Function& copy = *model.functions.emplace_back(std::make_unique<Function>(original));
    copy.body = model.make_graph(copy.opsets, nullptr);
    NodeCopier({.on_value = [](const Value& value, Value& twin) { twin.name = value.name; },
                .on_node = [this](const Node& node, Node&) { provide_for(node); }})
        .copy_graph(*original.body, *copy.body);
  }

  const Region& region_;
  Graph& graph_;
  Names names_;
  NodeCopier copier_;
  std::set<const Function*> functions_;
};

}  // namespace

std::unique_ptr<Model> model_of(const Region& region, const Region::Side& side) {
  const Graph& home = region.before.outputs.front()->graph();
  auto model = std::make_unique<Model>();
  model->ir_version = std::max(home.model().ir_version, kOldestIrVersion);
  model->opsets = home.opsets();
  model->graph().name = "region";
  SideBuilder(region, *model).build(side);
  return model;
}

}  // namespace graft
