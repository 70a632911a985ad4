#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graft/error.h"
#include "graft/node.h"

// ONNX functions as they were written: names are not resolved, and each part knows its line.
namespace graft {

struct Place {
  std::string origin;
  size_t line = 1;

  UsageError mistake(const std::string& problem, std::string hint = {}) const;
};

struct NodeText {
  Place place;
  std::string domain;
  std::string op_type;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;

  OpId op() const { return {op_type, domain}; }
};

struct TypeText {
  std::string value;
  DType dtype = DType::undefined;
  /// Such as "[B,_,64]"; empty if the rank is left open.
  std::string shape;
};

struct FunctionText {
  Place place;
  std::string domain;
  std::string name;
  std::string doc;
  std::map<std::string, int64_t> opsets;
  /// One that has no default holds `std::monostate`.
  std::map<std::string, AttributeValue> parameters;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<TypeText> types;
  std::vector<NodeText> nodes;
};

/// Reads functions, one after another, in ONNX's text syntax. Throws `UsageError`.
std::vector<FunctionText> parse_functions(std::string_view source, const std::string& origin);

}  // namespace graft
