#include <onnx/defs/parser.h>
#include <onnx/defs/printer.h>

#include <algorithm>
#include <sstream>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/limits.h"
#include "io/proto.h"

namespace graft {
namespace {

template <class Message>
std::string printed(const Message& message) {
  std::ostringstream out;
  out << message;
  return std::move(out).str();
}

[[noreturn]] void refuse(const std::string& what) {
  throw Error("ONNX's text syntax cannot hold " + what, "write an .onnx file instead");
}

// The elements of a tensor that the printer would leave out, as the parser wants them.
std::optional<std::string> unprinted_elements(onnx::TensorProto tensor) {
  const auto dtype = static_cast<DType>(tensor.data_type());
  if (dtype == DType::string)
    return tensor.string_data().empty() ? std::optional("{}") : std::nullopt;
  if (bit_width(dtype) == 0 || tensor.has_segment() ||
      (bit_width(dtype) == 6 && tensor.has_raw_data()))
    refuse(text("the {} tensor {}", dtype, quote(tensor.name())));

  DType entry = DType::uint8;
  if (dtype == DType::complex64) entry = DType::float32;
  if (dtype == DType::complex128) entry = DType::float64;
  tensor.clear_name();
  tensor.clear_dims();
  tensor.add_dims(static_cast<int64_t>(tensor.raw_data().size()) * 8 / bit_width(entry));
  tensor.set_data_type(static_cast<int32_t>(entry));
  const std::string whole = printed(tensor);
  return whole.substr(whole.find('{'));
}

// ONNX's printer leaves out some things that its parser reads. A quoted mark, which it does
// print, stands in for each, and is then replaced.
class Printer {
 public:
  std::string print(onnx::ModelProto& model) {
    if (!model.training_info().empty()) refuse("training information");
    if (!model.configuration().empty()) refuse("device configurations");
    prepare(*model.mutable_graph());
    for (onnx::FunctionProto& function : *model.mutable_functions()) prepare(function);
    return unmarked(printed(model)) + '\n';
  }

  bool loses_annotations() const { return loses_annotations_; }

 private:
  template <class Message>
  void note(const Message& message) {
    loses_annotations_ |= !message.doc_string().empty() || !message.metadata_props().empty();
  }

  void note_value(const onnx::ValueInfoProto& info) {
    note(info);
    loses_annotations_ |= !info.type().denotation().empty();
    for (const auto& dim : info.type().tensor_type().shape().dim())
      loses_annotations_ |= !dim.denotation().empty();
  }

  void prepare(onnx::TensorProto& tensor) {
    note(tensor);
    const auto dtype = static_cast<DType>(tensor.data_type());
    const bool is_printed = bit_width(dtype) >= 8 && dtype != DType::complex64 &&
                            dtype != DType::complex128 && !tensor.has_segment();
    if (is_printed || tensor.data_location() == onnx::TensorProto::EXTERNAL) return;
    if (std::optional<std::string> elements = unprinted_elements(tensor)) {
      tensor.set_data_location(onnx::TensorProto::EXTERNAL);
      tensor.clear_external_data();
      tensor.add_external_data()->set_key(mark(std::move(*elements), "[", ": \"\"]"));
    }
  }

  void prepare(onnx::AttributeProto& attribute) {
    loses_annotations_ |= !attribute.doc_string().empty();
    if (attribute.has_sparse_tensor() || !attribute.sparse_tensors().empty())
      refuse("the sparse attribute " + quote(attribute.name()));
    if (attribute.has_t()) prepare(*attribute.mutable_t());
    if (attribute.has_g()) prepare(*attribute.mutable_g());
    prepare_each(*attribute.mutable_tensors());
    prepare_each(*attribute.mutable_graphs());
  }

  void prepare(onnx::NodeProto& node) {
    note(node);
    loses_annotations_ |= !node.device_configurations().empty();
    prepare_each(*node.mutable_attribute());
  }

  void prepare(onnx::GraphProto& graph) {
    note(graph);
    if (!graph.sparse_initializer().empty())
      refuse("the sparse weight " + quote(graph.sparse_initializer(0).values().name()));
    if (!graph.quantization_annotation().empty()) refuse("quantization annotations");
    for (const auto* infos : {&graph.input(), &graph.output(), &graph.value_info()})
      for (const auto& info : *infos) note_value(info);
    prepare_each(*graph.mutable_initializer());
    prepare_each(*graph.mutable_node());
  }

  void prepare(onnx::FunctionProto& function) {
    note(function);
    loses_annotations_ |= !function.value_info().empty();
    prepare_each(*function.mutable_node());
    prepare_each(*function.mutable_attribute_proto());
    for (const onnx::AttributeProto& with_default : function.attribute_proto())
      function.add_attribute(mark(unmarked(printed(with_default)), "", ""));
  }

  template <class Message>
  void prepare_each(google::protobuf::RepeatedPtrField<Message>& messages) {
    for (Message& message : messages) prepare(message);
  }

  // `before` and `after` are what the printer puts around the mark's quotes.
  std::string mark(std::string replacement, std::string_view before, std::string_view after) {
    marks_.push_back({std::move(replacement), before.size() + 1, after.size() + 1});
    return nonce_ + std::to_string(marks_.size() - 1);
  }

  std::string unmarked(const std::string& marked) const {
    std::string result;
    size_t done = 0;
    for (size_t at = marked.find(nonce_); at != std::string::npos; at = marked.find(nonce_, done)) {
      const size_t digits = at + nonce_.size();
      const size_t end = marked.find('"', digits);
      const Mark& found = marks_.at(std::stoul(marked.substr(digits, end - digits)));
      result.append(marked, done, at - found.before - done).append(found.replacement);
      done = end + found.after;
    }
    return result.append(marked, done);
  }

  struct Mark {
    std::string replacement;
    size_t before;
    size_t after;
  };

  std::string nonce_ = wire::make_nonce();
  std::vector<Mark> marks_;
  bool loses_annotations_ = false;
};

}  // namespace

void parse_text(std::string_view source, onnx::ModelProto& proto) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr size_t kLongestProblem = 400;
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  if (source.find('\0') != std::string_view::npos)
    throw Error("it is not valid ONNX text: it holds a zero byte");
  const std::string terminated(source);
  std::string problem;
  try {
    // NOLINTNEXTLINE(readability-redundant-string-cstr): earlier ONNX releases take a pointer.
    onnx::OnnxParser parser(terminated.c_str());
    const auto status = parser.Parse(proto);
    if (status.IsOK()) return;
    problem = status.ErrorMessage();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  if (problem.find("recursion depth") != std::string::npos) refuse_deep_nesting();
  // The message quotes the line, which may hold a whole weight.
  if (problem.size() > kLongestProblem)
    problem.replace(kLongestProblem / 2, problem.size() - kLongestProblem, " ... ");
  std::ranges::replace(problem, '\n', ' ');
  throw Error("it is not valid ONNX text: " + printable(trimmed(problem)));
}

std::string print_text(const std::string& serialized, std::vector<std::string>& warnings) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(serialized)) refuse("a model that protobuf cannot read");
  Printer printer;
  std::string source = printer.print(proto);
  if (printer.loses_annotations())
    warnings.emplace_back(
        "ONNX's text syntax has no place for the doc strings, metadata and other annotations of "
        "graphs, nodes and values; they were left out");
  try {
    onnx::ModelProto read_back;
    parse_text(source, read_back);
  } catch (const Error& error) {
    refuse(text("this model: once printed, {}", error.what()));
  }
  return source;
}

}  // namespace graft
