#include "rewrite/fixed_sizes.h"

#include <algorithm>
#include <cctype>

namespace graft {
namespace {

// A dimension may be an expression, such as "past + sequence".
bool has_word(std::string_view spelling, std::string_view word) {
  const auto is_in_word = [&](size_t at) {
    return at < spelling.size() &&
           (std::isalnum(static_cast<unsigned char>(spelling[at])) || spelling[at] == '_');
  };
  for (size_t at = spelling.find(word); at != std::string_view::npos;
       at = spelling.find(word, at + 1))
    if ((at == 0 || !is_in_word(at - 1)) && !is_in_word(at + word.size())) return true;
  return false;
}

}  // namespace

std::string fixed_size_key(const std::string& dimension) { return "graft.fixed." + dimension; }

bool has_dimension(const Model& model, const std::string& dimension) {
  const Graph& graph = model.graph();
  const auto is_in = [&](const Declaration& declared) {
    return declared.type.shape && std::ranges::any_of(*declared.type.shape, [&](const Dim& size) {
             return has_word(to_string(size), dimension);
           });
  };
  const auto is_record = [&](const auto& entry) {
    return entry.first == fixed_size_key(dimension);
  };
  return std::ranges::any_of(model.metadata, is_record) ||
         std::ranges::any_of(graph.output_declarations, is_in) ||
         std::ranges::any_of(graph.inputs(), is_in, &Value::declared);
}

}  // namespace graft
