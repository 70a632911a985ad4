#include "package/decoder_ports.h"

#include <algorithm>
#include <array>
#include <span>

#include "package/name_pattern.h"

namespace graft {
namespace {

struct Convention {
  const char* role;
  const char* pattern;
};

// Those of Optimum, of Mobius, and of GenAI's model builder.
constexpr auto kInputNames = std::to_array<Convention>({
    {"input_ids", "input_ids"},
    {"inputs_embeds", "inputs_embeds"},
    {"attention_mask", "attention_mask"},
    {"position_ids", "position_ids"},
    {"past_sequence_length", "past_seq_len"},
    {"current_sequence_length", "total_seq_len"},
    {role::kKeys, "past_key_values.%d.key"},
    {role::kValues, "past_key_values.%d.value"},
    {role::kConvolutions, "past_key_values.%d.conv_state"},
    {role::kConvolutions, "past_states.%d.conv_state"},
    {role::kConvolutions, "past.%d.conv"},
    {role::kConvolutions, "past_conv.%d"},
    {role::kRecurrences, "past_key_values.%d.recurrent_state"},
    {role::kRecurrences, "past_key_values.%d.ssm_state"},
    {role::kRecurrences, "past_states.%d.ssm_state"},
    {role::kRecurrences, "past.%d.recurrent"},
});
constexpr auto kOutputNames = std::to_array<Convention>({
    {"logits", "logits"},
    {"present_key_names", "present.%d.key"},
    {"present_value_names", "present.%d.value"},
    {"present_conv_names", "present.%d.conv_state"},
    {"present_conv_names", "present.%d.conv"},
    {"present_conv_names", "present_conv.%d"},
    {"present_recurrent_names", "present.%d.recurrent_state"},
    {"present_recurrent_names", "present.%d.ssm_state"},
    {"present_recurrent_names", "present.%d.recurrent"},
});

// False if it has no role.
bool file_under_role(const std::string& name, const Type& type,
                     std::span<const InterfaceChanges::Port> history,
                     std::span<const Convention> conventions, DecoderPorts::ByRole& roles) {
  const auto port = std::ranges::find(history, name, &InterfaceChanges::Port::name);
  for (const std::string& known : {port == history.end() ? name : port->first_name, name}) {
    for (const auto& [role, pattern] : conventions) {
      if (const auto layer = layer_in(known, pattern)) {
        roles[role].push_back({*layer, name, type});
        return true;
      }
    }
  }
  return false;
}

}  // namespace

std::optional<int64_t> DecoderPorts::Port::size(int axis) const {
  const auto place = static_cast<size_t>(axis < 0 ? axis + static_cast<int>(rank()) : axis);
  return type.shape && place < rank() ? (*type.shape)[place].value() : std::nullopt;
}

DecoderPorts::DecoderPorts(const Graph& graph, const InterfaceChanges& changes) {
  for (const Value* value : graph.inputs())
    if (!file_under_role(value->name, value->declared.type, changes.inputs(), kInputNames,
                         inputs) &&
        !value->initializer())
      other_inputs.push_back(value->name);
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot)
    file_under_role(graph.sink().input(slot)->name, graph.output_declarations[slot].type,
                    changes.outputs(), kOutputNames, outputs);
}

const std::vector<DecoderPorts::Port>& DecoderPorts::input(const std::string& role) const {
  static const std::vector<Port> none;
  const auto found = inputs.find(role);
  return found == inputs.end() ? none : found->second;
}

}  // namespace graft
