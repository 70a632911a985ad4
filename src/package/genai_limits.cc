#include "package/genai_limits.h"

#include <algorithm>
#include <set>

#include "graft/text.h"

namespace graft {
namespace {

using DecoderPort = DecoderPorts::Port;
using Obstacle = std::optional<std::string>;

std::string with_type(const DecoderPort& port) {
  return text("{} is {}", quote(port.name), to_string(port.type));
}

std::set<std::string> layers_of(const std::vector<DecoderPort>& ports) {
  std::set<std::string> layers;
  for (const DecoderPort& port : ports) layers.insert(port.layer);
  return layers;
}

// Only sizes that are numbers can be seen to differ.
bool have_one_shape(const DecoderPort& a, const DecoderPort& b) {
  if (a.rank() != b.rank()) return false;
  for (int axis = 0; axis < static_cast<int>(a.rank()); ++axis)
    if (a.size(axis) && b.size(axis) && a.size(axis) != b.size(axis)) return false;
  return true;
}

Obstacle unfed_input(const DecoderPorts& ports) {
  if (ports.other_inputs.empty()) return std::nullopt;
  const size_t others = ports.other_inputs.size() - 1;
  return text("it has no value for the input {}{}", quote(ports.other_inputs.front()),
              others > 0 ? text(" and {} more", others) : "");
}

Obstacle fixed_prompt(const DecoderPorts& ports) {
  for (const DecoderPort& tokens : ports.input("input_ids"))
    if (tokens.size(1))
      return text("it feeds a whole prompt and then single tokens, but {}", with_type(tokens));
  return std::nullopt;
}

Obstacle unlike_keys_and_values(const DecoderPorts& ports) {
  const auto& values = ports.input(role::kValues);
  if (layers_of(ports.input(role::kKeys)) != layers_of(values))
    return "it needs a cache of values for each one of keys";
  for (const DecoderPort& key : ports.input(role::kKeys)) {
    const DecoderPort& value = *std::ranges::find(values, key.layer, &DecoderPort::layer);
    if (key.type.shape && key.rank() != 4)
      return text("its caches are [batch, heads, tokens, head size], but {}", with_type(key));
    if (!have_one_shape(key, value))
      return text("it gives a layer's keys and values one shape, but {} and {}", with_type(key),
                  with_type(value));
  }
  return std::nullopt;
}

Obstacle unlike_cache_types(const DecoderPorts& ports) {
  const auto& keys = ports.input(role::kKeys);
  for (const DecoderPorts::ByRole* side : {&ports.inputs, &ports.outputs})
    for (const auto& [role, caches] : *side)
      if (!keys.empty() && (role.ends_with("key_names") || role.ends_with("value_names")))
        for (const DecoderPort& cache : caches)
          if (cache.type.dtype != keys.front().type.dtype)
            return text("it gives all caches one type, but {} and {}", with_type(keys.front()),
                        with_type(cache));
  return std::nullopt;
}

Obstacle unlike_states(const DecoderPorts& ports) {
  const auto& recurrences = ports.input(role::kRecurrences);
  if (!recurrences.empty() && layers_of(recurrences) != layers_of(ports.input(role::kConvolutions)))
    return "it holds a recurrent state only together with a convolution's, in the same layer";
  for (const char* kind : {role::kConvolutions, role::kRecurrences})
    for (const DecoderPort& state : ports.input(kind))
      if (const DecoderPort& first = ports.input(kind).front(); !have_one_shape(first, state))
        return text("it gives the states of all layers one shape, but {} and {}", with_type(first),
                    with_type(state));
  return std::nullopt;
}

Obstacle mixed_layers(const DecoderPorts& ports) {
  if (!ports.input(role::kRecurrences).empty()) return std::nullopt;
  const std::set<std::string> attentions = layers_of(ports.input(role::kKeys));
  for (const DecoderPort& state : ports.input(role::kConvolutions))
    if (attentions.contains(state.layer))
      return text("it holds keys or a convolution's state for a layer, but layer {} has both",
                  state.layer);
  return std::nullopt;
}

}  // namespace

std::vector<std::string> genai_obstacles(const DecoderPorts& ports) {
  std::vector<std::string> found;
  for (const auto check : {unfed_input, fixed_prompt, unlike_keys_and_values, unlike_cache_types,
                           unlike_states, mixed_layers})
    if (Obstacle obstacle = check(ports)) found.push_back(std::move(*obstacle));
  return found;
}

}  // namespace graft
