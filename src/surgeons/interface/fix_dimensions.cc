#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "analysis/analysis.h"
#include "base/json_text.h"
#include "base/strings.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/fixed_sizes.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

using Sizes = std::map<std::string, int64_t>;
using InputShapes = std::map<std::string, Ints>;

constexpr const char* kSyntax = R"(write {"batch": 1, "length": 128} or [batch=1, length=128])";

void add_size(Sizes& sizes, std::string_view name, std::string_view number) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), size);
  if (error != std::errc() || end != number.data() + number.size() || size < 0)
    throw UsageError(text("{} is not a size for {}", quote(number), quote(name)), kSyntax);
  if (sizes.try_emplace(std::string(name), size).first->second != size)
    throw UsageError(text("{} is given two sizes", quote(name)));
}

Sizes read_sizes(std::string_view written) {
  Sizes sizes;
  if (written.starts_with('{')) {
    const auto members = parse_json_members(written);
    if (!members) throw UsageError(text("{} is not valid JSON", quote(written)), kSyntax);
    for (const auto& [name, number] : *members) add_size(sizes, name, number);
    return sizes;
  }
  if (written.starts_with('[') && written.ends_with(']'))
    written = written.substr(1, written.size() - 2);
  for (std::string_view item : split_list(written)) {
    if (item.size() > 1 && item.starts_with('"') && item.ends_with('"'))
      item = item.substr(1, item.size() - 2);
    const size_t sign = item.rfind('=');
    if (sign == std::string_view::npos) throw UsageError(text("{} has no =", quote(item)), kSyntax);
    add_size(sizes, trimmed(item.substr(0, sign)), trimmed(item.substr(sign + 1)));
  }
  return sizes;
}

InputShapes read_shapes(std::string_view written) {
  constexpr const char* kShapeSyntax = R"(write {"pixels": [1, 3, 224, 224]})";
  const auto members = parse_json_members(written);
  if (!members) throw UsageError("it must map inputs to shapes", kShapeSyntax);
  InputShapes shapes;
  for (const auto& [name, list] : *members) {
    if (!list.starts_with('['))
      throw UsageError(text("{} is not a shape for {}", quote(list), quote(name)), kShapeSyntax);
    Ints& shape = shapes[name];
    for (const std::string_view item :
         split_list(std::string_view(list).substr(1, list.size() - 2))) {
      Sizes one;
      add_size(one, name, item);
      shape.push_back(one.at(name));
    }
  }
  return shapes;
}

// What the option `missing` asks for.
void miss(Rewriter& rewriter, const std::string& problem, const std::string& hint) {
  const auto& treatment = rewriter.options().get<std::string>("missing");
  if (treatment == "error") throw Error(problem, hint);
  if (treatment == "warn") rewriter.warn(problem);
}

// Adds the sizes that the shapes give to named dimensions, and drops the shapes that change
// nothing.
void add_sizes_of(Rewriter& rewriter, InputShapes& shapes, Sizes& sizes) {
  std::erase_if(shapes, [&](const auto& entry) {
    const auto& [name, shape] = entry;
    const Value* input = find_input(rewriter.model().graph(), name);
    if (!input) {
      miss(rewriter, text("the model has no input {}", quote(name)), "graft inspect lists them");
      return true;
    }
    const std::optional<Shape>& declared = input->declared.type.shape;
    if (!declared) return false;
    bool fits = declared->size() == shape.size(), is_fixed = true;
    for (size_t axis = 0; fits && axis < shape.size(); ++axis) {
      const Dim& size = (*declared)[axis];
      is_fixed = is_fixed && size.value();
      fits = size.value().value_or(shape[axis]) == shape[axis];
      if (const Symbol* symbol = as_symbol(size); symbol && symbol->kind == Symbol::Kind::named)
        add_size(sizes, symbol->name, std::to_string(shape[axis]));
    }
    if (!fits) throw Error(text("{} is {}, and cannot be {}", input, input->declared.type, shape));
    return is_fixed;
  });
}

// A file spells an expression as one name.
Dim as_expression(const Dim& declared) {
  const Symbol* symbol = as_symbol(declared);
  if (!symbol || symbol->kind != Symbol::Kind::named) return declared;
  return parse_dim(symbol->name).value_or(declared);
}

Dim fixed(const Dim& declared, const Sizes& sizes) {
  const Symbol* symbol = as_symbol(declared);
  if (!symbol || symbol->kind != Symbol::Kind::named) return declared;
  if (const auto given = sizes.find(symbol->name); given != sizes.end()) return given->second;
  const Dim expression = as_expression(declared);
  if (!mentions(expression, [&](const Symbol& part) { return sizes.contains(part.name); }))
    return declared;
  const Dim result = substitute(expression, [&](const Symbol& part) {
    return sizes.contains(part.name) ? Dim(sizes.at(part.name)) : Polynomial::make(part);
  });
  if (result.value() && *result.value() < 0)
    throw Error(text("the dimension {} would be {}", quote(symbol->name), result));
  return result.value() ? result : Dim::named(to_string(result));
}

Inputs all_values(const Graph& main) {
  Inputs values;
  for (const Graph* graph : graphs_under(main))
    std::ranges::copy(values_of(*graph), std::back_inserter(values));
  return values;
}

// Drops the sizes that an earlier run has fixed, and refuses names that the model does not have.
void keep_pending(Rewriter& rewriter, Sizes& sizes) {
  const Model& model = rewriter.model();
  std::set<std::string> names;
  const auto note_names = [&](const Shape& shape) {
    for (const Dim& size : shape)
      for (const Dim& spelling : {size, as_expression(size)})
        mentions(spelling, [&](const Symbol& symbol) {
          if (symbol.kind == Symbol::Kind::named) names.insert(symbol.name);
          return false;
        });
  };
  for (const Value* value : all_values(model.graph()))
    for (const Type* type : declarations_of(*value))
      if (type->shape) note_names(*type->shape);
  std::erase_if(sizes, [&](const auto& entry) {
    const auto& [name, size] = entry;
    if (names.contains(name)) return false;
    const auto record = std::ranges::find_if(
        model.metadata, [key = fixed_size_key(name)](auto& item) { return item.first == key; });
    if (record == model.metadata.end()) {
      miss(rewriter, text("the model has no dimension named {}", quote(name)),
           names.empty() ? "none of its dimensions has a name"
                         : suggest(name, {names.begin(), names.end()}));
      return true;
    }
    if (record->second != std::to_string(size))
      throw Error(text("{} is already fixed at {}", quote(name), printable(record->second)));
    return true;
  });
}

// Exporters write "past + 1" for lengths that are "past + new".
void warn_of_guess(Rewriter& rewriter, const Value& input, const Dim& before, const Dim& after,
                   const Sizes& sizes) {
  const Symbol* symbol = as_symbol(before);
  if (symbol && before != after && !sizes.contains(symbol->name) &&
      Polynomial::offset(as_expression(before)) != 0)
    rewriter.warn(text("took {} of {} at its word, as {}; if that is not so, give it a size too",
                       quote(symbol->name), &input, after));
}

void fix_inputs(Rewriter& rewriter, Edit& edit, const Sizes& sizes, const InputShapes& shapes) {
  for (const Value* input : edit.graph().inputs()) {
    Type type = input->declared.type;
    if (const auto given = shapes.find(input->name); given != shapes.end())
      type.shape = Shape(given->second.begin(), given->second.end());
    if (!type.shape) continue;
    for (Dim& size : *type.shape) {
      const Dim before = std::exchange(size, fixed(size, sizes));
      warn_of_guess(rewriter, *input, before, size, sizes);
    }
    edit.declare(input, std::move(type));
  }
  std::vector<std::string> settings;
  for (const auto& [name, size] : sizes) {
    edit.set_metadata(fixed_size_key(name), std::to_string(size));
    settings.push_back(text("{} = {}", printable(name), size));
  }
  for (const auto& [name, shape] : shapes) settings.push_back(text("{} of {}", quote(name), shape));
  tell_callers(edit, "the model accepts only " + join(settings));
  edit.count_as(std::max(sizes.size(), shapes.size()));
}

// With `infers`, what follows from the inputs outranks what the other declarations call it.
void fix_the_rest(Edit& edit, const Sizes& sizes, bool infers) {
  for (const Value* value : all_values(edit.graph())) {
    redeclare(edit, *value, [&](Type& type) {
      if (!type.shape) return;
      Shape& shape = *type.shape;
      const Shape* inferred = infers ? edit.analysis().shape(value) : nullptr;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis].value()) continue;
        const bool follows =
            inferred && inferred->size() == shape.size() && (*inferred)[axis].value();
        shape[axis] = follows ? (*inferred)[axis] : fixed(shape[axis], sizes);
      }
    });
  }
  edit.count_as(0);
}

void fix_sizes(Rewriter& rewriter) {
  Sizes sizes = read_sizes(rewriter.options().get<std::string>("sizes"));
  const auto* written = rewriter.options().find<std::string>("shapes");
  InputShapes shapes = read_shapes(written ? *written : "{}");
  add_sizes_of(rewriter, shapes, sizes);
  keep_pending(rewriter, sizes);
  if (sizes.empty() && shapes.empty()) return;
  restructure_model(rewriter, [&](Edit& edit) { fix_inputs(rewriter, edit, sizes, shapes); });
  if (!edit_model(rewriter, [&](Edit& edit) { fix_the_rest(edit, sizes, true); }))
    restructure_model(rewriter, [&](Edit& edit) { fix_the_rest(edit, sizes, false); });
}

}  // namespace

Surgeon fix_dimensions() {
  return {
      .name = "FixDimensions",
      .summary = "Gives symbolic dimensions fixed sizes, and works out those that follow.",
      .options =
          {{.name = "sizes",
            .type = OptionType::string,
            .default_value = "",
            .help = R"(The size of each, as {"batch": 1} or [batch=1].)",
            .required = true,
            .validate = [](const OptionValue& value) { read_sizes(std::get<std::string>(value)); }},
           {.name = "shapes",
            .type = OptionType::json,
            .help =
                R"(Whole shapes of inputs too, as {"pixels": [1, 3, 224, 224]}. sizes may then be {}.)",
            .validate =
                [](const OptionValue& value) { read_shapes(std::get<std::string>(value)); }},
           {"missing",
            OptionType::string,
            "error",
            "What to do about a name that the model does not have.",
            {"error", "warn", "ignore"}}},
      .run = fix_sizes};
}

}  // namespace graft::surgeons
