#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/analysis.h"
#include "base/strings.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

using Sizes = std::map<std::string, int64_t>;

// Followed by a dimension's name, it is the metadata key of the size that it was given.
constexpr std::string_view kRecord = "graft.fixed.";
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
    const auto object = nlohmann::json::parse(written, nullptr, false);
    if (!object.is_object())
      throw UsageError(text("{} is not valid JSON", quote(written)), kSyntax);
    for (const auto& item : object.items())
      add_size(sizes, item.key(),
               item.value().is_structured() ? item.value().type_name() : item.value().dump());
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

template <class Visit>
void for_each_shape(Model& model, Visit visit) {
  for (Graph* graph : graphs_under(model.graph()))
    for (Value* value : values_of(*graph))
      for (Type* type : declarations_of(*value))
        if (type->shape) visit(*value, *type->shape);
}

// Drops the sizes that an earlier run has fixed, and refuses names that the model does not have.
void keep_pending(Model& model, Sizes& sizes) {
  std::set<std::string> names;
  for_each_shape(model, [&](const Value&, const Shape& shape) {
    for (const Dim& size : shape)
      for (const Dim& spelling : {size, as_expression(size)})
        mentions(spelling, [&](const Symbol& symbol) {
          if (symbol.kind == Symbol::Kind::named) names.insert(symbol.name);
          return false;
        });
  });
  std::erase_if(sizes, [&](const auto& entry) {
    const auto& [name, size] = entry;
    if (names.contains(name)) return false;
    const auto record = std::ranges::find_if(
        model.metadata,
        [key = text("{}{}", kRecord, name)](auto& item) { return item.first == key; });
    if (record == model.metadata.end())
      throw Error(text("the model has no dimension named {}", quote(name)),
                  names.empty() ? "none of its dimensions has a name"
                                : suggest(name, {names.begin(), names.end()}));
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

void run(Rewriter& rewriter) {
  Model& model = rewriter.model();
  Sizes sizes = read_sizes(rewriter.options().get<std::string>("sizes"));
  keep_pending(model, sizes);
  if (sizes.empty()) return;

  for (Value* input : model.graph().inputs()) {
    if (!input->declared.type.shape) continue;
    for (Dim& size : *input->declared.type.shape) {
      const Dim before = std::exchange(size, fixed(size, sizes));
      warn_of_guess(rewriter, *input, before, size, sizes);
    }
  }
  // What follows from the inputs outranks what the other declarations call it.
  Analysis analysis(model);
  for_each_shape(model, [&](const Value& value, Shape& shape) {
    const Shape* inferred = analysis.shape(&value);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis].value()) continue;
      const bool follows =
          inferred && inferred->size() == shape.size() && (*inferred)[axis].value();
      shape[axis] = follows ? (*inferred)[axis] : fixed(shape[axis], sizes);
    }
  });

  std::vector<std::string> settings;
  for (const auto& [name, size] : sizes) {
    const std::string key = text("{}{}", kRecord, name);
    std::erase_if(model.metadata, [&](const auto& item) { return item.first == key; });
    model.metadata.emplace_back(key, std::to_string(size));
    settings.push_back(text("{} = {}", printable(name), size));
  }
  tell_callers(rewriter, "the model accepts only " + join(settings));
  rewriter.changed(sizes.size());
}

}  // namespace

Surgeon fix_dimensions() {
  return {
      .name = "FixDimensions",
      .summary = "Gives symbolic dimensions fixed sizes, and works out those that follow.",
      .options = {{.name = "sizes",
                   .type = OptionType::string,
                   .default_value = "",
                   .help = R"(The size of each, as {"batch": 1} or [batch=1].)",
                   .required = true,
                   .validate =
                       [](const OptionValue& value) { read_sizes(std::get<std::string>(value)); }}},
      .run = run};
}

}  // namespace graft::surgeons
