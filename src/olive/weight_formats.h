#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "olive/field.h"
#include "olive/recipe.h"

namespace graft {

/// An entry of the quantiser's option `formats`.
struct WeightRule {
  struct Format {
    std::optional<int64_t> bits = {};
    std::optional<int64_t> block_size = {};
    std::optional<bool> symmetric = {};
    std::optional<bool> calibrate = {};
    std::optional<bool> quantize = {};

    /// With what this leaves open taken from `other`.
    Format over(const Format& other) const;
  };

  std::vector<std::string> places = {};
  Format format = {};
  std::vector<std::string> names = {};
  bool is_required = false;

  bool is_for(std::string_view place) const { return !places.empty() && places.front() == place; }
};

inline constexpr WeightRule::Format kKeepFloats = {.quantize = false};

/// These refuse what the quantiser or the kernels do not take.
int64_t read_bits(const std::optional<Field>& field, int64_t otherwise);
int64_t read_block_size(const std::optional<Field>& field, int64_t otherwise);
int64_t read_accuracy_level(const std::optional<Field>& field, int64_t otherwise);

/// The rule for what a checkpoint calls a module, or an exporter a node. It is for "head", "inner"
/// or "embedding", and finds the weight under the names that graft's exports have.
WeightRule rule_for_module(const std::string& name, const WeightRule::Format& format);
WeightRule rule_for_node(const std::string& name, const WeightRule::Format& format);

/// The quantiser with these rules, and otherwise `options`. What no rule quantises stays as it is.
Action quantizer_of(std::vector<WeightRule> rules, OptionTexts options, const std::string& place,
                    Share share);

/// What the passes up to a builder do to the weights. The first that takes a weight decides.
class WeightFormats {
 public:
  /// What SelectiveMixedPrecision leaves for the passes that quantise a checkpoint.
  struct Mix {
    std::string place;
    /// It outranks the pass's own format.
    WeightRule::Format usual;
    std::vector<WeightRule> rules;
    bool is_used = false;
  };

  bool has_taken(std::string_view place) const;
  /// Gives `format` to the weights in that place, but for what `exceptions` say of them.
  void take(const std::string& place, const WeightRule::Format& format,
            const std::vector<WeightRule>& exceptions);
  /// For weights that the rules so far leave open.
  void add(WeightRule rule) { rules_.push_back(std::move(rule)); }

  /// None if no weight is quantised.
  std::vector<Action> quantizers(const std::string& place) const;

  std::optional<Mix> mix;
  /// Further options of the quantiser.
  OptionTexts options;

 private:
  std::vector<WeightRule> rules_;
  std::vector<std::string> taken_;
};

}  // namespace graft
