#include "olive/surgeons.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "graft/text.h"

namespace graft {
namespace {

constexpr std::array kFourDimensionalRecipe = {"MatMulToTransposeConvTranspose",
                                               "RemoveIntermediarySqueezeAndUnsqueeze",
                                               "Non4DModelInputs",
                                               "Non4DModelOutputs",
                                               "Non4DInitializers",
                                               "Non4DReshape",
                                               "Non4DExpand",
                                               "Non4DTranspose",
                                               "Non4DSlice",
                                               "Non4DLpNorm",
                                               "StandaloneReduceSum",
                                               "Gather",
                                               "GatherElements",
                                               "Flatten",
                                               "ReshapeReduceSum",
                                               "ReshapeClipReduceSum",
                                               "ReduceMax"};

}  // namespace

const Surgeon& find_surgeon(const Registry& registry, std::string_view name) {
  try {
    return registry.find(name);
  } catch (const UsageError&) {
    for (const std::string_view step : kFourDimensionalRecipe)
      if (equal_ignoring_case(name, step))
        throw UsageError(text("{} belongs to Olive's 4-D recipe, whose steps hard-code one model's "
                              "axes and sizes and change what any other model computes",
                              step),
                         "graft does not offer them; run that recipe with Olive");
    throw;
  }
}

OptionTexts options_from_config(const Surgeon& surgeon, const OptionTexts& given,
                                const std::string& padding, std::vector<std::string>& warnings) {
  std::vector<std::string> names;
  names.reserve(surgeon.options.size());
  for (const OptionSpec& spec : surgeon.options) names.push_back(spec.name);
  OptionTexts options;
  for (const auto& option : given) {
    const auto name = std::ranges::find_if(
        names, [&](const std::string& own) { return equal_ignoring_case(own, option.first); });
    if (name != names.end()) {
      options[*name] = option.second;
    } else {
      warnings.push_back(text("{} has no option {}, which is ignored; {}", surgeon.name,
                              quote(option.first),
                              names.empty() ? "it takes none" : suggest(option.first, names)));
    }
  }
  if (!padding.empty() && std::ranges::count(names, "padding") > 0)
    options.try_emplace("padding", padding);
  options.insert(surgeon.traits.olive_defaults.begin(), surgeon.traits.olive_defaults.end());
  return options;
}

}  // namespace graft
