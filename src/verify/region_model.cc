#include <algorithm>

#include "rewrite/names.h"
#include "verify/region.h"

namespace graft {
namespace {

// The first in which an initializer need not be an input.
constexpr int64_t kOldestIrVersion = 4;

class SideBuilder {
 public:
  SideBuilder(const Region& region, Model& model)
      : region_(region), graph_(model.graph()), names_(model) {}

  void build(const Region::Side& side) {
    // The interface is named first, so that it comes out the same on both sides.
    const Type* type = region_.types.data();
    for (const Value* input : region_.inputs) {
      Value* copy = define(input, graph_.make_value({}));
      copy->declared.type = *type++;
      graph_.insert_input(graph_.inputs().size(), copy);
    }
    std::vector<std::string> output_names;
    for (const Value* original : region_.before.outputs)
      output_names.push_back(names_.for_value(original->name));

    for (const Value* constant : side.constants) add_constant(constant, side.sample);
    for (const Node* node : side.nodes) add_node(*node);
    for (size_t i = 0; i < side.outputs.size(); ++i) {
      Value* output = copies_.at(side.outputs[i]);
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
  Value* define(const Value* value, Value* copy) {
    copy->name = names_.for_value(value->name.empty() ? "new" : value->name);
    return copies_[value] = copy;
  }

  void add_constant(const Value* constant, const std::optional<Tensor>& sample) {
    Value* copy =
        copies_.contains(constant) ? copies_[constant] : define(constant, graph_.make_value({}));
    if (constant->initializer()) {
      graph_.set_initializer(copy, sample.value_or(*constant->initializer()));
    } else {
      graph_.set_initializer(copy, *constant->sparse_initializer());
    }
  }

  void add_node(const Node& node) {
    Node& copy = *graph_.make_node(node.op());
    copy.attributes = node.attributes;
    for (size_t slot = 0; slot < node.input_count(); ++slot)
      copy.set_input(slot, node.input(slot) ? copies_.at(node.input(slot)) : nullptr);
    copy.reserve_outputs(node.output_count());
    for (size_t slot = 0; slot < node.output_count(); ++slot)
      if (node.output(slot)) define(node.output(slot), copy.add_output(slot));
    graph_.insert_before(graph_.sink(), copy);
    if (graph_.opsets().version(node.op().domain) == 0)
      graph_.opsets().imports.push_back({std::string(node.op().domain), 1});
  }

  const Region& region_;
  Graph& graph_;
  Names names_;
  std::unordered_map<const Value*, Value*> copies_;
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
