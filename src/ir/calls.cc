#include "ir/calls.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ir/walk.h"

namespace graft {
namespace {

using Callees = std::vector<size_t>;

// For each function, by position, those that it calls.
std::vector<Callees> call_graph(const Model& model) {
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, size_t> positions;
  for (const auto& function : model.functions) {
    const std::string_view domain = function->domain;
    if (!positions
             .try_emplace({domain == "ai.onnx" ? "" : domain, function->name, function->overload},
                          positions.size())
             .second)
      throw Error(text("the function {} is defined twice", OpId(function->name, domain)));
  }
  std::vector<Callees> calls;
  for (const auto& function : model.functions) {
    Callees& callees = calls.emplace_back();
    for (const Graph* graph : graphs_under(*function->body)) {
      for (const Node* node : graph->nodes()) {
        const auto callee = positions.find({node->op().domain, node->op_type, node->overload});
        if (callee != positions.end()) callees.push_back(callee->second);
      }
    }
  }
  return calls;
}

[[noreturn]] void refuse_recursion(const Model& model, const std::vector<size_t>& path,
                                   size_t again) {
  const auto name = [&](size_t position) {
    const Function& function = *model.functions[position];
    return to_string(OpId(function.name, function.domain));
  };
  throw Error(text("the function {} calls itself{}, and ONNX has no recursive functions",
                   name(again), path.back() == again ? "" : " through " + name(path.back())));
}

}  // namespace

void check_function_calls(const Model& model) {
  std::vector<Callees> unvisited = call_graph(model);
  std::vector<bool> on_path(unvisited.size());
  for (size_t start = 0; start < unvisited.size(); ++start) {
    for (std::vector<size_t> path = {start}; !path.empty();) {
      Callees& callees = unvisited[path.back()];
      on_path[path.back()] = !callees.empty();
      if (callees.empty()) {
        path.pop_back();
        continue;
      }
      if (on_path[callees.back()]) refuse_recursion(model, path, callees.back());
      path.push_back(callees.back());
      callees.pop_back();
    }
  }
}

}  // namespace graft
