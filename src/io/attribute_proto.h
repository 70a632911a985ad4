#pragma once

#include <onnx/onnx_pb.h>

#include "graft/io.h"

namespace graft {

/// An attribute that stands alone: it holds no graph, and no tensor with external data.
inline Attribute attribute_from_proto(const onnx::AttributeProto& proto) {
  onnx::ModelProto holder;
  holder.add_opset_import();
  onnx::NodeProto& node = *holder.mutable_graph()->add_node();
  node.set_op_type("Constant");
  *node.add_attribute() = proto;
  return parse_model(holder.SerializeAsString())->graph().nodes().front()->attributes.front();
}

}  // namespace graft
