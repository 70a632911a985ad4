#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <algorithm>
#include <sstream>

#include "graft/error.h"
#include "graft/text.h"
#include "io/proto.h"
#include "ir/strings.h"

namespace graft {
namespace {

// What a graph holds that the text syntax has no place for.
struct Losses {
  bool annotations = false;
  std::string data;

  template <class Message>
  void note(const Message& message) {
    annotations = annotations || !message.doc_string().empty() || !message.metadata_props().empty();
  }

  void visit(const onnx::TensorProto& tensor) {
    note(tensor);
    const auto dtype = static_cast<DType>(tensor.data_type());
    const bool printable =
        dtype == DType::string ||
        (bit_width(dtype) >= 8 && dtype != DType::complex64 && dtype != DType::complex128);
    if (!printable && tensor.external_data().empty())
      data = text("the {} tensor {}", dtype, quote(tensor.name()));
  }

  void visit(const onnx::NodeProto& node) {
    note(node);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_sparse_tensor() || !attribute.sparse_tensors().empty())
        data = text("the sparse attribute {}", quote(attribute.name()));
      if (attribute.has_t()) visit(attribute.t());
      if (attribute.has_g()) visit(attribute.g());
      for (const auto& tensor : attribute.tensors()) visit(tensor);
      for (const auto& graph : attribute.graphs()) visit(graph);
    }
  }

  void visit(const onnx::GraphProto& graph) {
    note(graph);
    if (!graph.sparse_initializer().empty())
      data = text("the sparse weight {}", quote(graph.sparse_initializer(0).values().name()));
    for (const auto* infos : {&graph.input(), &graph.output(), &graph.value_info()})
      for (const auto& info : *infos) note(info);
    for (const auto& tensor : graph.initializer()) visit(tensor);
    for (const auto& node : graph.node()) visit(node);
  }
};

}  // namespace

void parse_text(std::string_view source, onnx::ModelProto& proto) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string terminated(source.substr(source.starts_with(kByteOrderMark) ? 3 : 0));
  std::string problem;
  try {
    onnx::OnnxParser parser(terminated.c_str());
    const auto status = parser.Parse(proto);
    if (status.IsOK()) return;
    problem = status.ErrorMessage();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  std::ranges::replace(problem, '\n', ' ');
  throw Error("it is not valid ONNX text: " + printable(trimmed(problem)));
}

std::string print_text(const onnx::ModelProto& proto, std::vector<std::string>& warnings) {
  constexpr const char* kHint = "write an .onnx file instead";
  Losses losses;
  losses.visit(proto.graph());
  for (const auto& function : proto.functions())
    for (const auto& node : function.node()) losses.visit(node);
  if (!losses.data.empty()) throw Error("ONNX's text syntax cannot hold " + losses.data, kHint);
  if (losses.annotations)
    warnings.emplace_back(
        "ONNX's text syntax keeps doc strings and metadata for the model only; "
        "those of graphs, nodes and values were left out");

  std::ostringstream out;
  out << proto << '\n';
  try {
    onnx::ModelProto read_back;
    parse_text(out.view(), read_back);
  } catch (const Error& error) {
    throw Error(text("ONNX's text syntax cannot hold this model: once printed, {}", error.what()),
                kHint);
  }
  return std::move(out).str();
}

}  // namespace graft
