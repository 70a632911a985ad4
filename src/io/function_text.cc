#include "io/function_text.h"

#include <onnx/defs/parser.h>

#include <algorithm>

#include "base/strings.h"
#include "graft/text.h"
#include "io/attribute_proto.h"

namespace graft {
namespace {

std::string canonical(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

Attribute read_attribute(const onnx::AttributeProto& proto, const Place& place) {
  if (proto.has_g() || proto.has_tp() || !proto.t().external_data().empty())
    throw place.mistake(
        text("the attribute {} holds a graph, a type or external data", quote(proto.name())),
        "a rule can have numbers, strings, lists of them, and inline tensors");
  try {
    return attribute_from_proto(proto);
  } catch (const Error& error) {
    throw place.mistake(error.what());
  }
}

TypeText read_type(const onnx::ValueInfoProto& info, const Place& place) {
  if (!info.type().has_tensor_type())
    throw place.mistake(text("{} must have a tensor type, or none", quote(info.name())));
  const auto& tensor = info.type().tensor_type();
  std::vector<std::string> sizes;
  for (const auto& size : tensor.shape().dim())
    sizes.push_back(size.has_dim_value()   ? std::to_string(size.dim_value())
                    : size.has_dim_param() ? size.dim_param()
                                           : "_");
  return {info.name(), static_cast<DType>(tensor.elem_type()),
          tensor.has_shape() ? "[" + join(sizes, ",") + "]" : ""};
}

// ONNX's parser, which tells its position and its complaints only as prose.
class TextCursor {
 public:
  TextCursor(const char* source, std::string origin)
      : parser_(source), origin_(std::move(origin)) {}

  bool at_end() { return parser_.EndOfInput(); }

  Place next_place() {
    parser_.SkipWhiteSpace();
    return place();
  }

  template <class Parsed>
  Parsed parse() {
    Parsed parsed;
    std::string problem;
    try {
      const auto status = static_cast<Base<Parsed>&>(parser_).Parse(parsed);
      if (status.IsOK()) return parsed;
      problem = status.ErrorMessage();
    } catch (const std::exception& error) {
      problem = error.what();
    }
    throw place().mistake("this is not an ONNX function: " +
                          printable(problem.substr(problem.rfind('\n') + 1)));
  }

  // Steps over the head of a function that is known to parse.
  void enter_body() {
    for (int depth = 0; depth > 0 || !parser_.Matches('{');) {
      const auto next = static_cast<char>(parser_.NextChar());
      if (next == '"') {
        parse<std::string>();
        continue;
      }
      // The ">" of "=>" closes nothing.
      depth = std::max(0, depth + (next == '<' ? 1 : 0) - (next == '>' ? 1 : 0));
      parser_.Matches(next);
    }
  }

 private:
  template <class Parsed>
  using Base =
      std::conditional_t<std::is_same_v<Parsed, std::string>, onnx::ParserBase, onnx::OnnxParser>;

  Place place() {
    const std::string position = parser_.GetCurrentPos();
    return {origin_, std::stoul(position.substr(position.find_first_of("0123456789")))};
  }

  onnx::OnnxParser parser_;
  std::string origin_;
};

NodeText read_node(TextCursor& cursor) {
  const Place place = cursor.next_place();
  const auto proto = cursor.parse<onnx::NodeProto>();
  if (!proto.overload().empty()) throw place.mistake("a rule cannot name an overload");
  NodeText node{place,
                canonical(proto.domain()),
                proto.op_type(),
                {proto.input().begin(), proto.input().end()},
                {proto.output().begin(), proto.output().end()}};
  for (const auto& attribute : proto.attribute()) {
    if (std::ranges::count(node.attributes, attribute.name(), &Attribute::name) > 0)
      throw place.mistake(text("the attribute {} is given twice", quote(attribute.name())));
    node.attributes.push_back(read_attribute(attribute, place));
  }
  return node;
}

FunctionText read_function(TextCursor& cursor) {
  const Place place = cursor.next_place();
  TextCursor body = cursor;
  const auto proto = cursor.parse<onnx::FunctionProto>();
  FunctionText function{.place = place,
                        .domain = proto.domain(),
                        .name = proto.name(),
                        .doc = proto.doc_string(),
                        .inputs = {proto.input().begin(), proto.input().end()},
                        .outputs = {proto.output().begin(), proto.output().end()}};
  for (const auto& import : proto.opset_import())
    function.opsets[canonical(import.domain())] = import.version();
  for (const std::string& name : proto.attribute()) function.parameters[name] = {};
  for (const auto& fallback : proto.attribute_proto())
    function.parameters[fallback.name()] = read_attribute(fallback, place).value;
  for (const auto& info : proto.value_info())
    if (info.has_type()) function.types.push_back(read_type(info, place));

  // The body is read a second time, node by node, for the lines.
  body.enter_body();
  for (int i = 0; i < proto.node_size(); ++i) function.nodes.push_back(read_node(body));
  return function;
}

}  // namespace

UsageError Place::mistake(const std::string& problem, std::string hint) const {
  return UsageError(text("{}:{}: {}", origin, line, problem), std::move(hint));
}

std::vector<FunctionText> parse_functions(std::string_view source, const std::string& origin) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  // The parser would take a NUL for the end, and drop what follows it.
  if (source.find('\0') != std::string_view::npos)
    throw UsageError(text("{}: this is not a text file", origin));
  const std::string terminated(source);
  std::vector<FunctionText> functions;
  for (TextCursor cursor(terminated.c_str(), origin); !cursor.at_end();)
    functions.push_back(read_function(cursor));
  return functions;
}

}  // namespace graft
