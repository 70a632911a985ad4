// Some tools write one node or initializer twice, under one name. That is invalid, but harmless.
#include <algorithm>
#include <unordered_map>

#include "graft/text.h"
#include "io/proto.h"

namespace graft {
namespace {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

std::string defined_name(const onnx::TensorProto& tensor) { return tensor.name(); }

std::string defined_name(const onnx::NodeProto& node) {
  for (const std::string& name : node.output())
    if (!name.empty()) return name;
  return {};
}

class Merger {
 public:
  Merger(const TensorSources& sources, const ReadOptions& options)
      : sources_(sources), options_(options) {}

  void merge(onnx::GraphProto& graph) const {
    drop_repeats(*graph.mutable_initializer());
    merge(*graph.mutable_node());
  }

  void merge(Repeated<onnx::NodeProto>& nodes) const {
    for (onnx::NodeProto& node : nodes) {
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (attribute.has_g()) merge(*attribute.mutable_g());
        for (onnx::GraphProto& graph : *attribute.mutable_graphs()) merge(graph);
      }
    }
    drop_repeats(nodes);
  }

 private:
  template <class Message>
  void drop_repeats(Repeated<Message>& all) const {
    std::unordered_map<std::string, int> first;
    int kept = 0;
    for (int i = 0; i < all.size(); ++i) {
      const std::string name = defined_name(all.Get(i));
      const auto [earlier, is_new] = first.try_emplace(name, kept);
      if (!is_new && !name.empty() && meaning(all.Get(earlier->second)) == meaning(all.Get(i))) {
        options_.on_duplicate(name, std::is_same_v<Message, onnx::TensorProto>);
      } else {
        all.SwapElements(kept++, i);
      }
    }
    all.DeleteSubrange(kept, all.size() - kept);
  }

  std::string meaning(onnx::TensorProto tensor) const {
    return content_digest(tensor_from_proto(tensor, sources_, "weight " + quote(tensor.name())));
  }

  std::string meaning(onnx::NodeProto node) const {
    node.clear_name();
    node.clear_doc_string();
    node.clear_metadata_props();
    node.set_domain(node.domain() == "ai.onnx" ? std::string() : std::string(node.domain()));
    auto& attributes = *node.mutable_attribute();
    std::sort(attributes.pointer_begin(), attributes.pointer_end(),
              [](const auto* a, const auto* b) { return a->name() < b->name(); });
    for (onnx::AttributeProto& attribute : attributes) {
      for_each_tensor(attribute, [&](onnx::TensorProto& tensor) {
        onnx::TensorProto summary;
        summary.set_name(tensor.name());
        summary.set_raw_data(meaning(tensor));
        tensor = summary;
      });
    }
    return node.SerializeAsString();
  }

  const TensorSources& sources_;
  const ReadOptions& options_;
};

}  // namespace

void drop_duplicates(onnx::ModelProto& proto, const TensorSources& sources,
                     const ReadOptions& options) {
  const Merger merger(sources, options);
  if (proto.has_graph()) merger.merge(*proto.mutable_graph());
  for (onnx::FunctionProto& function : *proto.mutable_functions())
    merger.merge(*function.mutable_node());
}

}  // namespace graft
